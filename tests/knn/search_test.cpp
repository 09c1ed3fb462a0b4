#include <cmath>

#include "knn/problem.hpp"

namespace shardops::test {
namespace {

template <class T>
class KnnSearch : public testing::Test {
 protected:
  void expect_exact_in_every_metric(KnnProblem problem) {
    for (KnnMetric const metric : all_metrics) {
      problem.options.metric = metric;
      expect_exact<T>(problem, random);
    }
  }

  Random random{11};
};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(KnnSearch, Operands);

TYPED_TEST(KnnSearch, RandomShapes) {
  Random& random = this->random;
  for (int trial = 0; trial < 12; ++trial) {
    Index const rows = random.integer(1, trial % 2 == 0 ? 40 : 2500);
    Index const k = trial % 4 == 0 ? rows : random.integer(1, lesser<Index>(rows, 60));
    KnnProblem problem = random_problem(random, random.integer(0, 9), rows, random.integer(2, 70), k);
    problem.options.metric = all_metrics[trial % 3];
    problem.options.train_transposed = random.chance();
    problem.options.max_batch = random.integer(0, 5);
    if (random.chance()) problem.options.workspace_bytes = random.integer(20'000, 200'000);
    expect_exact<TypeParam>(problem, random);
  }
}

TYPED_TEST(KnnSearch, RepeatedRowsGoToTheLowerId) {
  KnnProblem problem = random_problem(this->random, 3, 2000, 19, 30);
  // Three rows fill half of the set, and the others come in groups smaller than k.
  for (Index row = 100; row < problem.rows(); ++row) {
    Index const original = this->random.integer(0, this->random.chance() ? 2 : 99);
    std::copy_n(&problem.train[original * 19], 19, &problem.train[row * 19]);
  }
  std::copy_n(problem.train.begin(), 19, problem.queries.begin());
  this->expect_exact_in_every_metric(problem);
}

TYPED_TEST(KnnSearch, WholeNumbersAndZeroRowsTie) {
  KnnProblem problem = random_problem(this->random, 4, 2000, 5, 70);
  for (double& value : problem.train) value = std::trunc(value);
  for (double& value : problem.queries) value = std::round(2 * value);
  std::fill_n(problem.queries.begin(), 5, 0.0);
  this->expect_exact_in_every_metric(problem);
}

TYPED_TEST(KnnSearch, DifferentRowsThatAllScoreTheSame) {
  KnnProblem problem = random_problem(this->random, 2, 2048, 12, 9);
  for (Index i = 0; i < problem.rows() * 12; ++i) problem.train[i] = (i / 12 >> i % 12) % 2 == 0 ? 0.375 : -0.375;
  for (Index i = 0; i < 24; ++i) problem.queries[i] = i % 12 == 11 ? 1.25 : 0;
  this->expect_exact_in_every_metric(problem);
}

TYPED_TEST(KnnSearch, RisingScores) {
  KnnProblem problem = random_problem(this->random, 2, 3000, 2, 20);
  for (Index i = 0; i < 6000; ++i) problem.train[i] = i % 2 == 0 ? 1e-3 * static_cast<double>(i) : 1;
  problem.queries = {9, 0, 7.5, 0.125};
  this->expect_exact_in_every_metric(problem);
}

TYPED_TEST(KnnSearch, ClustersFarFromTheOriginAndEachOther) {
  double const far = std::is_same_v<TypeParam, double> ? 1e11 : std::is_same_v<TypeParam, float> ? 1e5 : 20;
  for (Index const clusters : {1, 3}) {
    KnnProblem problem = random_problem(this->random, 3, 2400, 6, 12);
    problem.options.metric = KnnMetric::l2;
    for (auto* values : {&problem.train, &problem.queries}) {
      for (std::size_t i = 0; i < values->size(); ++i) (*values)[i] += far * static_cast<double>(1 + i / 6 % clusters);
    }
    expect_exact<TypeParam>(problem, this->random);
  }
}

TYPED_TEST(KnnSearch, RowsOfVeryDifferentLengths) {
  KnnProblem problem = random_problem(this->random, 3, 900, 8, 25);
  for (std::size_t i = 0; i < problem.train.size(); ++i)
    problem.train[i] *= std::pow(10.0, static_cast<double>(i / 8 % 9) - 4);
  this->expect_exact_in_every_metric(problem);
}

TYPED_TEST(KnnSearch, CosineOfHugeAndTinyRows) {
  KnnProblem problem = random_problem(this->random, 2, 300, 8, 25);
  problem.options.metric = KnnMetric::cosine;
  double const scale = std::is_same_v<TypeParam, double> ? 1e300 : 1e36;
  for (auto* values : {&problem.train, &problem.queries}) {
    for (std::size_t i = 0; i < values->size(); ++i) (*values)[i] *= i / 8 % 2 == 0 ? scale : 1 / scale;
  }
  expect_exact<TypeParam>(problem, this->random);
}

TEST(KnnSearch, ScoresThatDifferByLessThanTheGemmsError) {
  Random random(3);
  KnnProblem problem = random_problem(random, 3, 1500, 200, 15);
  for (std::size_t i = 200; i < problem.train.size(); ++i)
    problem.train[i] = problem.train[i % 200] + 1e-6 * problem.train[i];
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    expect_exact<float>(problem, random);
  }
}

TEST(KnnSearch, ProductsThatUnderflow) {
  Random random(4);
  KnnProblem problem = random_problem(random, 2, 700, 10, 15);
  for (double& value : problem.train) value *= 1e-22;
  for (double& value : problem.queries) value *= 1e-22;
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    expect_exact<float>(problem, random);
  }
}

TEST(KnnSearch, ManyQueriesLongRowsAndLongLists) {
  Random random(5);
  expect_exact<float>(random_problem(random, 1100, 130, 3, 2), random);
  expect_exact<float>(random_problem(random, 70, 60, 3500, 3), random);
  expect_exact<float>(random_problem(random, 2, 6000, 3, 1300), random);
}

TEST(KnnSearch, TheSmallestWorkspace) {
  Random random(6);
  KnnProblem problem = random_problem(random, 3, 100, 4, 5);
  problem.options.workspace_bytes = 0;
  expect_exact<float>(problem, random);
}

TEST(KnnSearch, OnPartsOfACommunicator) {
  Comm const part = world().split(world().rank() % 2, -world().rank());
  Random random(7 + world().rank() % 2);
  expect_exact<float>(random_problem(random, 7, 90, 9, 40), random, part);
}

}  // namespace
}  // namespace shardops::test
