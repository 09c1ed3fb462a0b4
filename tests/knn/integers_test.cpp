// The int8 screen, on data made to break its bound, and what follows where screens fail.

#include <cmath>

#include "knn/problem.hpp"
#include "shardops/ops/knn/device/train_set.hpp"
#include "shardops/ops/knn/host/integer_rows.hpp"

namespace shardops::test {
namespace {

/// How many pairs the filter rules out, if each must reach its own true score and `more` times that score's size.
Index count_ruled_out(KnnProblem problem, double more) {
  problem.train = rounded_to<float>(problem.train);
  problem.queries = rounded_to<float>(problem.queries);
  Index const features = problem.features, rows = problem.rows(), quads = ceil_div(features, 4);
  Tensor<float, 2> const train({rows, features}, problem.train);
  Tensor<float, 2> queries({problem.count(), features}, problem.queries);
  knn::TrainSet<float> const set(Space(), {problem.options, Element::float32, rows, features}, Kernel::simd,
                                 train.view(), {}, 0);
  std::vector<knn::QueryTerms<float>> terms(problem.count());
  knn::Queries<float> const prepared = set.prepare(Space(), queries.view(), view_of(terms.data(), problem.count()));
  knn::IntegerRows const integers(set.rows());

  simd::IntegerKernels const kernels = simd::integer_kernels();
  Index const width = kernels.panel_width;
  std::vector<float> scratch(knn::IntegerRows::scratch_size(features)), bound(4 * width);
  std::vector<simd::Quad> rounded(quads), panel(width * kernels.packed_size(quads));
  std::vector<std::uint32_t> hits(width);
  Index ruled_out = 0;
  for (Index query = 0; query < problem.count(); ++query) {
    knn::IntegerQuery const own =
        integers.round_query(&prepared.rows(query, 0), terms[query].squares, scratch.data(), rounded.data());
    Index const lane = query % width;
    kernels.pack_query(rounded.data(), quads, lane, panel.data());
    for (int i = 0; i < 3; ++i) bound[i * width + lane] = own.terms[i];
    for (Index row = 0; row < rows; ++row) {
      auto const score =
          static_cast<double>(plain_score(problem, query, row)) * (problem.options.metric == KnnMetric::l2 ? -1 : 1);
      bound[3 * width + lane] = own.threshold(static_cast<float>(score + more * std::abs(score)));
      kernels.filter({integers.rows({row, row + 1}),
                      integers.terms({row, row + 1}),
                      panel.data(),
                      {bound.data(), 4, width},
                      {hits.data(), 1, width},
                      nullptr,
                      0});
      ruled_out += hits[lane] == 0 ? 1 : 0;
    }
  }
  return ruled_out;
}

class KnnIntegers : public testing::Test {
  void SetUp() override {
    if (!memory_is_host) GTEST_SKIP() << "a kernel of hosts";
  }
};

/// With few features, some of many pairs have errors that all point the same way.
TEST_F(KnnIntegers, TheBoundHoldsWhereErrorsAddUpAndStillRulesOut) {
  Random random(1);
  for (KnnMetric const metric : all_metrics) {
    for (Index const features : {2, 4, 7}) {
      KnnProblem problem = random_problem(random, 100, 200, features, 200);
      problem.options.metric = metric;
      EXPECT_EQ(count_ruled_out(problem, 0), 0) << features;
      EXPECT_GT(count_ruled_out(problem, 0.3), 100 * 200 / 2) << features;
    }
  }
}

/// A vector's products with itself and its opposite are the largest that the integers can have.
TEST_F(KnnIntegers, TheBoundHoldsForParallelVectorsOfAnySizeAndOffset) {
  Random random(2);
  for (KnnMetric const metric : all_metrics) {
    for (double const size : {1.0, 1e-18, 1e-40, 1e11}) {
      for (double const offset : {0.0, 1.0, 3e3}) {
        Index const features = random.integer(60, 400);
        KnnProblem problem = random_problem(random, 12, 0, features, 48);
        for (Index j = 0; j < features; ++j) {
          problem.queries[j] = 0;
          problem.queries[features + j] = j == 5 ? 20 : 0;
          problem.queries[2 * features + j] = 1;
        }
        for (double const factor : {1.0, -1.0, 1e-9, -1e-9}) {
          for (double const value : problem.queries) problem.train.push_back(factor * value);
        }
        for (auto* const values : {&problem.train, &problem.queries}) {
          for (double& value : *values) value = (value + offset) * size;
        }
        problem.options.metric = metric;
        EXPECT_EQ(count_ruled_out(problem, 0), 0) << size << " " << offset;
      }
    }
  }
}

TEST_F(KnnIntegers, ALongSetGivesThePlainNeighbours) {
  Random random(3);
  for (KnnMetric const metric : all_metrics) {
    KnnProblem problem = random_problem(random, 37, 5000, 70, 5);
    for (double& value : problem.train) value += 2;
    problem.options.metric = metric;
    problem.options.kernel_name = "host_integers";
    expect_exact<float>(problem, random);
    expect_exact<bfloat16>(problem, random);
  }
}

/// A few clusters make a task score its hits at once, and two make it score whole chunks.
TEST_F(KnnIntegers, TightClustersGiveThePlainNeighbours) {
  Random random(4);
  for (Index const clusters : {2, 8}) {
    KnnProblem problem = random_problem(random, 18, 3000 * world().size(), 37, 4);
    std::vector<double> const centres = random.normal(clusters * problem.features);
    for (auto* const values : {&problem.train, &problem.queries}) {
      for (std::size_t i = 0; i < values->size(); ++i) (*values)[i] = 1e-4 * (*values)[i] + centres[i % centres.size()];
    }
    problem.options.metric = KnnMetric::l2;
    expect_exact<float>(problem, random);
  }
}

TEST_F(KnnIntegers, DistinctRowsThatTieGoToTheLowerIds) {
  Random random(5);
  for (KnnMetric const metric : {KnnMetric::inner_product, KnnMetric::cosine}) {
    KnnProblem problem = random_problem(random, 7, 2501 * world().size(), 34, 6);
    // They share no feature, but for a few rows.
    for (std::size_t i = 0; i < problem.queries.size(); i += 2) problem.queries[i] = 0;
    for (std::size_t i = 1; i < problem.train.size(); i += 2) problem.train[i] *= i / 34 % 700 == 699 ? 1 : 0;
    problem.options.metric = metric;
    expect_exact<float>(problem, random);
    expect_exact<double>(problem, random);
  }
}

}  // namespace
}  // namespace shardops::test
