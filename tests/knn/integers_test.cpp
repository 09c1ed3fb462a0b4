// The int16 screen, on data made to break its bound.

#include "knn/problem.hpp"

namespace shardops::test {
namespace {

/// All features of a row but one are equal, so they are all rounded the same way, and the errors of a product add up.
/// The odd one sets the row's length, and with it that way. The true scores lie much closer than those errors.
KnnProblem with_aligned_errors(Random& random, Index rows, Index features, double size) {
  KnnProblem problem{features, {}, {}, {}};
  auto const add = [&](std::vector<double>& to, Index odd_one) {
    std::vector<double> row(features, size * (1 + random.real(0, 2e-5)));
    row[0] = row[1] = 0;
    row[odd_one] = size * random.real(0, 0.6);
    to.insert(to.end(), row.begin(), row.end());
  };
  for (Index i = 0; i < rows; ++i) add(problem.train, 0);
  for (Index i = 0; i < 5; ++i) add(problem.queries, 1);
  problem.options.k = 3;
  problem.options.kernel_name = "host_integers";
  return problem;
}

TEST(KnnIntegers, ErrorsThatAddUpLoseNoNeighbour) {
  if (!memory_is_host) GTEST_SKIP() << "a kernel of hosts";
  Random random(1);
  for (KnnMetric const metric : all_metrics) {
    for (double const size : {1.0, 1e-14, 1e14}) {
      // The longer set makes a task give up on integers on its way.
      for (Index const rows : {Index{30}, Index{3000}}) {
        KnnProblem problem = with_aligned_errors(random, rows, random.integer(200, 300), size);
        problem.options.metric = metric;
        expect_exact<float>(problem, random);
      }
    }
  }
}

TEST(KnnIntegers, ARowOfOneFeatureDoesNotOverflow) {
  if (!memory_is_host) GTEST_SKIP() << "a kernel of hosts";
  Random random(2);
  KnnProblem problem = random_problem(random, 8, 100, 33, 4);
  for (Index i = 0; i < 8; ++i) problem.train[i * 33 + i] = problem.queries[i * 33 + i / 2] = i % 2 == 0 ? 1e9 : -1e9;
  problem.options.kernel_name = "host_integers";
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    expect_exact<float>(problem, random);
  }
}

}  // namespace
}  // namespace shardops::test
