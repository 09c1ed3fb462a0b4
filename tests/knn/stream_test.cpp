#include <gmock/gmock.h>

#include <cmath>
#include <utility>

#include "knn/problem.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"

namespace shardops::test {
namespace {

TEST(KnnStreaming, RandomShapes) {
  Random random(31);
  for (int trial = 0; trial < 9; ++trial) {
    Index const rows = random.integer(1, trial % 2 == 0 ? 30 : 2000);
    Index const k = trial % 4 == 0 ? rows : random.integer(1, lesser<Index>(rows, 60));
    KnnProblem problem = random_problem(random, random.integer(0, 9), rows, random.integer(2, 40), k);
    problem.piece_rows = ceil_div(rows, random.integer(3, 12));
    problem.options.metric = all_metrics[trial % 3];
    problem.options.train_transposed = random.chance();
    problem.options.max_batch = random.integer(0, 5);
    auto const expect = trial < 3 ? expect_exact<float> : trial < 6 ? expect_exact<double> : expect_exact<bfloat16>;
    expect(problem, random, world());
  }
}

TEST(KnnStreaming, TiesGoToTheLowerIdAcrossPiecesAndRanks) {
  Random random(32);
  KnnProblem problem = random_problem(random, 4, 900, 3, 50);
  for (double& value : problem.train) value = std::trunc(value);
  for (double& value : problem.queries) value = std::round(2 * value);
  std::fill_n(problem.queries.begin(), 3, 0.0);
  problem.piece_rows = 110;
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    expect_exact<float>(problem, random);
  }
}

/// Each rank has 302 rows, in pieces of 101, 101 and 100, and two queries.
struct EvenStream {
  EvenStream() { problem.piece_rows = 120; }

  KnnStream<float> stream() const { return stream_of_rows<float>(problem, rows); }

  std::vector<double> ids(Knn<float>& knn) const {
    knn.run(Space(), queries.view(), scores.view(), found.view());
    return found.values();
  }

  Random random{33};
  KnnProblem problem = random_problem(random, 2, 302 * world().size(), 4, 20);
  Range rows{302 * world().rank(), 302 * (world().rank() + 1)};
  Tensor<float, 2> queries{{2, 4}, problem.queries};
  Tensor<float, 2> scores{Shape{2, 20}};
  Tensor<Index, 2> found{Shape{2, 20}};
};

TEST(KnnStreaming, ARunReadsEveryPieceButTheOneHeldAndAnnouncesIt) {
  EvenStream search;
  for (double& value : search.problem.train) value = std::trunc(value);
  std::vector<Index> reads;
  std::vector<Index> announced;
  KnnStream<float> stream = search.stream();
  stream.read = [&, read = stream.read](Range rows) {
    reads.push_back(rows.begin);
    return read(rows);
  };
  stream.prefetch = [&](Range rows) { announced.push_back(rows.begin); };
  Knn<float> knn(Space(), world(), stream, search.problem.options);
  EXPECT_THAT(knn.algorithm(), testing::HasSubstr("3 pieces"));
  std::vector<double> const first = search.ids(knn);
  EXPECT_EQ(search.ids(knn), first);
  EXPECT_THAT(reads, testing::ElementsAre(0, 101, 202, 0, 101));
  EXPECT_THAT(announced, testing::ElementsAre(101, 202, 0, 101));
}

TEST(KnnStreaming, CostsWhatIsPredicted) {
  for (std::string const& kernel : knn::kernels().names()) {
    EvenStream search;
    search.problem.options.kernel_name = kernel;
    search.problem.options.max_batch = 3;
    Tensor<float, 2> const train({101, 4}, search.random.normal(404));
    KnnStream<float> const stream{302, 4, false, 120, [&](Range rows) {
                                    return KnnStream<float>::Piece{rows_of(train.view(), {0, rows.size()})};
                                  }};
    knn::Problem problem{search.problem.options, Element::float32, 101, 4, false, world().size()};
    problem.pieces = 3;
    Cost const cost = knn::cost_of(problem, 2 * world().size(), world().rank());

    Index const before = buffer_usage().live_bytes;
    Index const sent = world().sent_bytes();
    reset_buffer_peak();
    Knn<float> knn(Space(), world(), stream, search.problem.options);
    search.ids(knn);
    EXPECT_EQ(world().sent_bytes() - sent, cost.sent_bytes);
    // The forecast leaves out the scalar of one reduction.
    EXPECT_NEAR(buffer_usage().peak_bytes - before, cost.workspace_bytes, sizeof(double)) << kernel;
  }
}

TEST(KnnStreaming, RefusesABadRowOfALaterPieceAndThenGoesOn) {
  EvenStream search;
  Knn<float> knn(Space(), world(), search.stream(), search.problem.options);
  std::vector<double> const answer = search.ids(knn);
  Index const row = search.problem.rows() - 150;
  double const good = std::exchange(search.problem.train[row * 4 + 1], NAN);
  EXPECT_THAT(refusal([&] { search.ids(knn); }), testing::HasSubstr("row " + std::to_string(row)));
  search.problem.train[row * 4 + 1] = good;
  EXPECT_EQ(search.ids(knn), answer);
}

TEST(KnnStreaming, RefusesABadStream) {
  EvenStream const search;
  auto const with = [&](auto const& change) {
    KnnStream<float> stream = search.stream();
    if (world().rank() == 0) change(stream);
    return refusal([&] { return Knn<float>(Space(), world(), stream, search.problem.options); });
  };
  EXPECT_THAT(with([](auto& stream) { stream.piece_rows = 0; }), testing::HasSubstr("piece_rows 0"));
  EXPECT_THAT(with([](auto& stream) { stream.read = [](Range /*rows*/) { return KnnStream<float>::Piece{}; }; }),
              testing::HasSubstr("train has the shape"));
}

}  // namespace
}  // namespace shardops::test
