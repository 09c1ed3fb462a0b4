#include <gmock/gmock.h>

#include <cmath>

#include "knn/problem.hpp"

namespace shardops::test {
namespace {

/// The queries become these train rows.
void leave_out(KnnProblem& problem, Range rows) {
  problem.queries = slice(problem.train, {problem.rows(), problem.features}, {rows, {0, problem.features}});
  problem.first_query = rows.begin;
  problem.options.exclude_self = true;
}

TEST(KnnExcludeSelf, RandomShapesUpToAllOtherRows) {
  Random random(21);
  for (int trial = 0; trial < 12; ++trial) {
    Index const rows = random.integer(2, 40);
    KnnProblem problem = random_problem(random, 0, rows, 5, trial % 2 == 0 ? rows - 1 : random.integer(1, rows - 1));
    leave_out(problem, {trial < 6 ? 0 : random.integer(0, rows), rows});
    problem.options.metric = all_metrics[trial % 3];
    problem.options.max_batch = random.integer(0, 9);
    if (trial % 4 > 1) problem.piece_rows = random.integer(4, 12);
    (trial % 5 == 0 ? expect_exact<double> : expect_exact<float>)(problem, random, world());
  }
}

TEST(KnnExcludeSelf, ARowFindsItsCopiesWhereverItLiesAmongThem) {
  Random random(22);
  KnnProblem problem = random_problem(random, 0, 600, 7, 4);
  for (std::size_t i = 14; i < problem.train.size(); ++i) problem.train[i] = problem.train[i % 14];
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    leave_out(problem, {0, 14});
    expect_exact<bfloat16>(problem, random);
    leave_out(problem, {597, 600});
    expect_exact<float>(problem, random);
  }
}

TEST(KnnExcludeSelf, TheQueriesNeedNotEqualTheirRows) {
  Random random(23);
  KnnProblem problem = random_problem(random, 30, 30, 3, 9);
  for (double& value : problem.train) value = std::round(value);
  problem.options.exclude_self = true;
  expect_exact<float>(problem, random);
}

TEST(KnnExcludeSelf, RefusesAllRowsAndQueriesWithoutARow) {
  Index const rows = 2 * world().size();
  Tensor<float, 2> const train({2, 3});
  KnnOptions options;
  options.exclude_self = true;
  options.k = rows;
  EXPECT_THAT(refusal([&] { return Knn<float>(world(), train.view(), options); }),
              testing::HasSubstr("less than the " + std::to_string(rows) + " rows"));
  options.k = 1;
  Knn<float> knn(world(), train.view(), options);
  for (Index const first_query : {-1, 1}) {
    auto const run = [&] {
      knn.run(Space(), train.view(), Tensor<float, 2>({2, 1}).view(), Tensor<Index, 2>({2, 1}).view(), first_query);
    };
    EXPECT_THAT(refusal(run), testing::HasSubstr("from row " + std::to_string(first_query)));
  }
}

}  // namespace
}  // namespace shardops::test
