// The float16 screen: its bound, on data made to break it, and which queries it leaves to float32.

#include "shardops/ops/knn/device/screen.hpp"

#include <cmath>

#include "knn/problem.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/knn/device/train_set.hpp"

namespace shardops::test {
namespace {

/// Expects every pair's bound to hold. Returns the largest share of its error terms that a pair needed.
template <class T = float>
double expect_bounded(KnnProblem problem) {
  problem.train = rounded_to<T>(problem.train);
  problem.queries = rounded_to<T>(problem.queries);
  Index const count = problem.count();
  Space const space;
  knn::TrainSet<T> const train(space, {problem.options, element_of<T>(), problem.rows(), problem.features},
                               Kernel::team, Tensor<T, 2>({problem.rows(), problem.features}, problem.train).view(), {},
                               0);
  knn::ScreenRows<T> const packed(space, train.rows());
  Index const rows = side(packed.rows(), 0);
  Index const depth = side(packed.rows(), 1);
  Buffer<float16> const queries("queries", count * depth);
  Buffer<knn::ScreenQuery> const states("states", count);
  packed.pack_queries(space, Tensor<T, 2>({count, problem.features}, problem.queries).view(),
                      view_of(queries, count, depth), view_of(states));

  Matrix<float16 const> const a(queries.data(), count, depth);
  Matrix<float16 const> const b = matrix_of(packed.rows());
  Tensor<float, 2> const sums({count, rows});
  Tensor<float, 2> const errors({count, rows});
  Buffer<float16> const bounds("bounds", count * rows);
  Range const tail{depth - 3, depth};
  gemm<float16>(space, {a, Factor::plain, b, Factor::transposed, matrix_of(sums.view()), knn::bound_scale});
  gemm<float16>(space, {a.block({0, count}, tail), Factor::plain, b.block({0, rows}, tail), Factor::transposed,
                        matrix_of(errors.view()), knn::bound_scale});
  gemm_rounded<float16>(space, {a, Factor::plain, b, Factor::transposed, matrix_of(view_of(bounds, count, rows)),
                                float16(knn::bound_scale)});

  auto const state = to_host(space, states.data(), count);
  auto const rounded = to_host(space, bounds.data(), bounds.size());
  std::vector<double> const sum = sums.values();
  std::vector<double> const error = errors.values();
  double needed = 0;
  Index wrong_keys = 0;
  for (Index query = 0; query < count; ++query) {
    // One that is out of range is never screened.
    for (Index place = 0; place < problem.rows() && state[query].count == 0; ++place) {
      Index const pair = query * rows + place;
      long double const score =
          plain_score(problem, query, packed.order().place(place)) * (problem.options.metric == KnnMetric::l2 ? -1 : 1);
      auto const spare = static_cast<double>(sum[pair] - state[query].gain * (score - state[query].offset));
      needed = std::max(needed, 1 - spare / error[pair]);
      bool const holds = knn::key_of(rounded[pair]) >= state[query].least_key(static_cast<float>(score));
      wrong_keys += holds && std::isfinite(static_cast<float>(rounded[pair])) ? 0 : 1;
    }
  }
  EXPECT_LE(needed, 1) << static_cast<int>(problem.options.metric);
  EXPECT_EQ(wrong_keys, 0) << static_cast<int>(problem.options.metric);
  return needed;
}

/// One query, and the rows x, -x and 0, whose centre is the origin.
KnnProblem pair_of(std::vector<double> const& query, std::vector<double> const& row) {
  KnnProblem problem{static_cast<Index>(query.size()), row, query, {}};
  problem.options.k = 3;
  for (double const value : row) problem.train.push_back(-value);
  problem.train.resize(3 * row.size());
  return problem;
}

TEST(KnnScreen, RoundingsThatAllGoOneWayNeedNearlyTheWholeBound) {
  double const rounds_down = 1 + 0x1p-11 - 0x1p-22;
  for (double const query : {1.0, rounds_down}) {
    for (double const row : {1.0, rounds_down}) {
      for (KnnMetric const metric : all_metrics) {
        KnnProblem problem = pair_of(std::vector<double>(16, query), std::vector<double>(16, row));
        problem.options.metric = metric;
        double const needed = expect_bounded(problem);
        EXPECT_TRUE(needed > 0.9 || metric == KnnMetric::cosine || query * row == 1) << needed;
      }
    }
  }
}

TEST(KnnScreen, TermsThatASumCutsOff) {
  // float16 holds all these values. Each later product is just under a last place of the first, or a part of one.
  for (double const small : {0x1p-12, 0x1p-13, 0x1p-14}) {
    std::vector<double> query(2000, small);
    std::vector<double> row(2000, 0x1p-11 - 0x1p-21);
    query[0] = row[0] = 1;
    expect_bounded(pair_of(query, row));
  }
}

TEST(KnnScreen, TheBoundHoldsAtAnyScaleAndOffset) {
  Random random(21);
  for (int trial = 0; trial < 60; ++trial) {
    KnnProblem problem = random_problem(random, 4, 40, random.integer(1, 40), 40);
    problem.options.metric = all_metrics[trial % 3];
    double const scale = std::pow(10.0, random.real(-24, 2));
    double const offset = random.chance() ? 0 : std::pow(10.0, random.real(-1, 6));
    double const among_rows = random.chance() ? 0 : 6;
    double const among_values = random.chance() ? 0 : 12;
    for (auto* values : {&problem.train, &problem.queries}) {
      double length = 1;
      for (std::size_t i = 0; i < values->size(); ++i) {
        if (i % problem.features == 0) length = std::pow(10.0, among_rows * random.real(-1, 1));
        (*values)[i] = scale * (offset + (*values)[i] * length * std::pow(10.0, among_values * random.real(-1, 0)));
      }
    }
    trial % 4 == 0 ? expect_bounded<bfloat16>(problem) : expect_bounded(problem);
  }
}

/// Expects exact results, and returns whether any query of this rank's search went back to float32.
template <class T = float>
bool falls_back(KnnProblem problem, Random& random) {
  static bool seen = false;
  seen = false;
  Kokkos::Tools::Experimental::set_begin_parallel_for_callback(
      [](char const* label, std::uint32_t /*device*/, std::uint64_t* /*launch*/) {
        seen = seen || std::string(label) == "shardops::knn::gather_queries";
      });
  problem.options.kernel_name = "device_float16";
  expect_exact<T>(problem, random);
  Kokkos::Tools::Experimental::set_begin_parallel_for_callback(nullptr);
  return seen;
}

TEST(KnnScreen, SettlesSortedShiftedRepeatedAndUnevenRows) {
  Random random(22);
  Index const features = 12;
  for (int trial = 0; trial < 6; ++trial) {
    KnnProblem problem = random_problem(random, 3, 9000, features, trial == 0 ? 500 : 30);
    problem.options.metric = all_metrics[trial % 3];
    problem.options.workspace_bytes = trial % 2 == 0 ? 300'000 : 3'000'000;
    for (Index row = 0; row < problem.rows(); ++row) {
      double* const values = &problem.train[row * features];
      if (trial == 0) values[0] += 1e-3 * static_cast<double>(row);
      for (Index j = 0; j < features; ++j) {
        if (trial == 1 || trial == 2) values[j] += 50;
        if (trial == 3 && row % 1000 == 7) values[j] *= 1e3;
        if (trial == 4) values[j] = problem.train[row % 100 * features + j];
        if (trial == 5) values[j] *= 1e-12;
      }
    }
    for (double& value : problem.queries)
      value = trial == 5 ? 1e-12 * value : value + (trial == 1 || trial == 2 ? 50 : 0);
    EXPECT_FALSE(trial == 5 ? falls_back<bfloat16>(problem, random) : falls_back(problem, random)) << trial;
  }
}

TEST(KnnScreen, LeavesToFloat32WhatItCannotTellApart) {
  Random random(23);
  // A tight cluster, a zero query and one far out of range, between queries that the screen settles.
  KnnProblem problem = random_problem(random, 6, 9000, 4, 10);
  for (Index i = 4000; i < 4 * problem.rows(); ++i) problem.train[i] = (i < 20'000 ? 9 : -9) + 1e-3 * problem.train[i];
  for (Index j = 0; j < 4; ++j) {
    problem.queries[4 + j] = 9 + 1e-3 * problem.queries[4 + j];
    problem.queries[12 + j] = 0;
    problem.queries[16 + j] *= 1e8;
  }
  for (KnnMetric const metric : all_metrics) {
    problem.options.metric = metric;
    EXPECT_TRUE(falls_back(problem, random) || world().size() > 1);
  }
}

TEST(KnnScreen, NoticesWhenTheSampleMisleads) {
  Random random(24);
  KnnProblem problem = random_problem(random, 2, 9000, 4, 100);
  // All the best rows come first in the shuffle, so fewer than k reach the sample's threshold.
  knn::ShuffledOrder const order(problem.rows());
  for (Index i = 0; i < 90; ++i) problem.train[4 * order.place(8 * i)] = 20 + static_cast<double>(i);
  problem.queries[0] = 5;
  EXPECT_TRUE(falls_back(problem, random) || world().size() > 1);
}

// On an NVIDIA GPU these take the fused filter. Equal queries fill its queues at once.
TEST(KnnScreen, ManyQueriesOfFewFeatures) {
  Random random(25);
  KnnProblem problem = random_problem(random, 130, 33'000, 4, 20);
  for (Index i = 4; i < 280; ++i) problem.queries[i] = problem.queries[i % 4];
  problem.options.metric = KnnMetric::l2;
  EXPECT_FALSE(falls_back(problem, random));
}

}  // namespace
}  // namespace shardops::test
