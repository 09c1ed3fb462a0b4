#include "shardops/ops/conv3d/conv3d.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "conv3d/place.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
/// Holds the result against the plain loop, and the traffic and the memory against their predictions. The plan is made
/// from `partition` if that is given.
template <class T>
void check(Comm const& comm, Convolution const& unrounded, Replicas const& replicas, Random& random,
           std::optional<Partition> partition = {}) {
  Convolution problem = rounded<T>(unrounded);
  Place const place = random_place(problem, replicas, comm.rank(), random);
  Convolution shard = shard_of(problem, place, random.chance());
  Tensor<T, 5> const x(shard.x_shape, shard.x);
  Tensor<T, 5> const weight(shard.weight_shape, shard.weight);
  Tensor<Real<T>, 1> const bias({static_cast<Index>(shard.bias.size())}, shard.bias);
  std::vector<double> const want = problem.y();
  for (std::string const& name : problem.kernel_names(element_of<T>())) {
    problem.options.kernel_name = name;
    SCOPED_TRACE(problem.describe() + " partition " + std::to_string(static_cast<int>(place.split.partition)));
    Index const held = buffer_usage().live_bytes;
    auto const make = [&](auto const& split) {
      return Conv3d<T>(Space(), comm, split, shard.x_shape, weight.view(), bias.view(), problem.options);
    };
    Conv3d<T> plan = partition ? make(*partition) : make(replicas);
    Index const workspace = buffer_usage().live_bytes - held;
    if (plan.algorithm() != "none on this rank") {
      EXPECT_TRUE(ran(plan.algorithm(), name));
    }
    Box const box = plan.output_box();
    Tensor<Real<T>, 5> const y(extents(box));
    Index const sent = comm.sent_bytes();
    Index const allocations = buffer_usage().allocations;
    plan.run(Space(), x.view(), y.view());
    EXPECT_EQ(buffer_usage().allocations, allocations);

    EXPECT_TRUE(part_is_close(y.values(), want, problem.y_shape(), box, tolerance_for<T>(problem.options)));
    Index covered = volume(box);
    comm.sum(&covered, 1);
    EXPECT_EQ(covered, volume(problem.y_shape()) * (partition == Partition::input_channels ? comm.size() : 1));

    auto geometry = conv3d::geometry_of(problem.x_shape, problem.weight_shape, problem.options);
    geometry.batch = place.samples.size();
    Cost const cost = conv3d::Decomposition(geometry, place.split, element_of<T>(), problem.options).cost(place.rank);
    EXPECT_EQ(comm.sent_bytes() - sent, cost.sent_bytes);
    EXPECT_EQ(workspace, cost.workspace_bytes);
  }
}

template <class T>
void check(Comm const& comm, Convolution const& problem, Partition partition, Random& random) {
  Replicas replicas{{comm.size(), problem.x_shape[0], partition}};
  if (partition == Partition::batch) {
    replicas.clear();
    for (Range const samples : random.parts(problem.x_shape[0], comm.size())) replicas.push_back({1, samples.size()});
  }
  check<T>(comm, problem, replicas, random, partition);
}

template <class T>
void check_random(Comm const& comm, std::uint64_t seed, int count) {
  Random random(seed);
  for (int i = 0; i < count + 18; ++i) {
    Convolution problem = i < count ? random_convolution(random) : random_thin_convolution(random);
    // A small limit cuts the work into many slabs and blocks.
    if (random.chance(0.4)) problem.options.workspace_bytes = volume(problem.y_shape()) * random.integer(4, 60);
    check<T>(comm, problem, partitions[i % 6], random);
  }
}

TEST(Conv3d, RandomConfigurationsInFloat32) { check_random<float>(world(), 100 + world().size(), 180); }
TEST(Conv3d, RandomConfigurationsInFloat64) { check_random<double>(world(), 200 + world().size(), 60); }
TEST(Conv3d, RandomConfigurationsInBfloat16) { check_random<bfloat16>(world(), 300 + world().size(), 60); }

TEST(Conv3d, BlocksGetTheirEdgesAndCorners) {
  if (world().size() != 4 && world().size() < 6) GTEST_SKIP() << "these ranks split only one axis";
  Random random(500 + world().size());
  for (int i = 0; i < 30; ++i) {
    Convolution problem = random_convolution(random);
    if (random.chance(0.4)) problem.options.workspace_bytes = volume(problem.x_shape) * random.integer(4, 30);
    Replicas const replicas{random_blocks(world().size(), problem.x_shape[0], random)};
    if (i % 5 == 0) {
      check<bfloat16>(world(), problem, replicas, random);
    } else {
      check<float>(world(), problem, replicas, random);
    }
  }
}

TEST(Conv3d, ReplicasTakeAnySamplesAndAnyPartition) {
  Random random(600 + world().size());
  for (int i = 0; i < 20; ++i) {
    Convolution problem = random_convolution(random);
    problem.x_shape[0] = random.integer(1, 4);
    problem.fill(random);
    if (i % 4 == 0) {
      check<float>(world(), problem, Partition::batch, random);
      continue;
    }
    Replicas const replicas = random_replicas(problem.x_shape[0], random);
    check<float>(world(), problem, replicas, random);
  }
}

TEST(Conv3d, TheActivationComesOnceAfterAllSums) {
  Random random(9);
  Convolution problem = convolution({1, 5, 4, 5, 7}, {3, 5, 3, 3, 3});
  for (double& value : problem.weight) value /= 8;
  for (Partition const partition : partitions) {
    for (Activation const activation : {Activation::relu, Activation::gelu, Activation::silu}) {
      problem.options.activation = activation;
      check<float>(world(), problem, partition, random);
    }
  }
}

TEST(Conv3d, RunsOnPartsOfTheWorld) {
  int const half = world().rank() % 2;
  check_random<float>(world().split(half, -world().rank()), 400 + half, 12);
}

TEST(Conv3d, WhatIsNotFiniteReachesOnlyItsStencil) {
  Random random(5);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  for (Partition const partition : partitions) {
    Conv3dOptions options;
    options.padding = {1, 0, 1};
    options.groups = 2;
    options.padding_mode = random.chance() ? Conv3dPadding::zeros : Conv3dPadding::replicate;
    Convolution problem = convolution({1, 6, 7, 11, 13}, {4, 3, 3, 3, 3}, options);
    for (double const value : {std::nan(""), infinity, -infinity}) problem.x[random.integer(0, 6005)] = value;
    for (Conv3dAlgorithm const algorithm : {Conv3dAlgorithm::direct, Conv3dAlgorithm::winograd}) {
      problem.options.algorithm = algorithm;
      check<float>(world(), problem, partition, random);
    }
  }
}

TEST(Conv3d, HalosMayBeDeeperThanAllOtherShards) {
  Random random(6);
  Conv3dOptions options;
  options.padding = {9, 9, 9};
  options.dilation = {4, 4, 4};
  for (Partition const partition : {Partition::frames, Partition::rows, Partition::columns}) {
    check<float>(world(), convolution({1, 2, 6, 6, 6}, {2, 2, 5, 5, 5}, options), partition, random);
  }
}

TEST(Conv3d, AnEmptyBatchGivesAnEmptyResult) {
  Random random(7);
  for (Partition const partition : partitions)
    check<float>(world(), convolution({0, 4, 5, 5, 5}, {3, 4, 3, 3, 3}), partition, random);
}

TEST(Conv3d, AMovedPlanRunsAgainOnNewInputWithoutTheCallersWeights) {
  Convolution problem =
      rounded<float>(convolution({1, 2 * Index{world().size()}, 4, 6, 6}, {3, 2 * Index{world().size()}, 3, 3, 3}));
  Random random(10);
  Place const place = random_place(problem, Partition::input_channels, random);
  Convolution shard = shard_of(problem, place, false);
  Conv3d<float> first(world(), Partition::input_channels, shard.x_shape,
                      Tensor<float, 5>(shard.weight_shape, shard.weight).view(),
                      Tensor<float, 1>({3}, shard.bias).view());
  Conv3d<float> plan = std::move(first);
  Tensor<float, 5> const y(problem.y_shape());
  for (int run = 0; run < 2; ++run) {
    std::reverse(problem.x.begin(), problem.x.end());
    shard = shard_of(problem, place, false);
    plan.run(Space(), Tensor<float, 5>(shard.x_shape, shard.x).view(), y.view());
    EXPECT_TRUE(close(y.values(), problem.y(), tolerance<float>));
  }
}

TEST(Conv3d, NewWeightsGiveWhatANewPlanWould) {
  Random random(8);
  Conv3dOptions options;
  options.groups = 2;
  for (Partition const partition : partitions) {
    Convolution problem = rounded<float>(convolution({2, 6, 5, 7, 6}, {6, 3, 3, 3, 3}, options));
    Place const place = random_place(problem, partition, random);
    for (std::string const& name : problem.kernel_names()) {
      problem.options.kernel_name = name;
      Convolution shard = shard_of(problem, place, false);
      auto const weight = [&] { return Tensor<float, 5>(shard.weight_shape, shard.weight); };
      auto const bias = [&] { return Tensor<float, 1>({static_cast<Index>(shard.bias.size())}, shard.bias); };
      auto const make = [&] {
        return Conv3d<float>(Space(), world(), partition, shard.x_shape, weight().view(), bias().view(),
                             problem.options);
      };
      auto const result = [&](Conv3d<float>& plan) {
        Tensor<float, 5> const y(extents(plan.output_box()));
        plan.run(Space(), Tensor<float, 5>(shard.x_shape, shard.x).view(), y.view());
        return y.values();
      };
      Conv3d<float> plan = make();
      for (bool const with_bias : {false, true}) {
        problem.fill(random, with_bias);
        shard = shard_of(problem, place, false);
        auto const new_weight = weight();
        auto const new_bias = bias();
        Index const allocations = buffer_usage().allocations;
        plan.set_weights(Space(), new_weight.view(), new_bias.view());
        EXPECT_EQ(buffer_usage().allocations, allocations);
        Conv3d<float> fresh = make();
        EXPECT_EQ(result(plan), result(fresh)) << problem.describe();
      }
    }
  }
}

TEST(Conv3d, NewWeightsOfAnotherShapeAreRefusedOnAll) {
  Conv3d<float> plan(world(), Partition::frames, {1, 2, 5, 5, 5}, Tensor<float, 5>({3, 2, 3, 3, 3}).view(), {});
  Tensor<float, 5> const weight({3, 2, 3, 3, world().rank() == 0 ? 1 : 3});
  EXPECT_THAT(refusal([&] { plan.set_weights(Space(), weight.view(), {}); }),
              HasSubstr("weight has the shape [3, 2, 3, 3, 1]"));
}

/// What every rank is told when the last one passes these, and the others a sound shard.
std::string refusal_of(Partition partition, Shape x, Shape weight, Index biases, Conv3dOptions options = {}) {
  if (world().rank() + 1 < world().size()) {
    x = {1, 2, 5, 5, 5};
    weight = {3, 2, 3, 3, 3};
    biases = 3;
    options = {};
  }
  return refusal([&] {
    Conv3d<float> const plan(world(), partition, x, Tensor<float, 5>(weight).view(), Tensor<float, 1>({biases}).view(),
                             options);
  });
}

TEST(Conv3d, OneRanksMistakeIsRefusedOnAll) {
  Shape const x{1, 2, 5, 5, 5};
  Shape const weight{3, 2, 3, 3, 3};
  EXPECT_EQ(refusal_of(Partition::frames, x, weight, 3), "no error");
  EXPECT_THAT(refusal_of(Partition::frames, x, weight, 4), HasSubstr("bias has the shape [4]"));
  EXPECT_THAT(refusal_of(Partition::frames, {2, 5, 5, 5}, weight, 3), HasSubstr("[B, C, T, H, W]"));
  EXPECT_THAT(refusal_of(Partition::input_channels, {1, 3, 5, 5, 5}, weight, 3), HasSubstr("x has 3 channels"));
  EXPECT_THAT(refusal_of(Partition::output_channels, {1, 3, 5, 5, 5}, weight, 3), HasSubstr("x has 3 channels"));
  if (world().size() == 1) return;
  Conv3dOptions strided;
  strided.stride = {1, 2, 1};
  EXPECT_THAT(refusal_of(Partition::frames, x, weight, 3, strided), HasSubstr("stride"));
  EXPECT_THAT(refusal_of(Partition::frames, {1, 2, 5, 6, 5}, weight, 3), HasSubstr("x"));
  EXPECT_THAT(refusal_of(Partition::frames, {2, 2, 5, 5, 5}, weight, 3), HasSubstr("x has 2 samples"));
  EXPECT_THAT(refusal_of(Partition::batch, {2, 2, 5, 6, 5}, weight, 3), HasSubstr("a sample of x must be the same"));
  EXPECT_THAT(refusal_of(Partition::blocks, x, weight, 3), HasSubstr("has 1 x 1 x 1 blocks"));
  EXPECT_THAT(refusal_of(Partition::frames, x, weight, 0), HasSubstr("bias"));
  EXPECT_THAT(refusal_of(Partition::input_channels, x, {3, 2, 3, 3, 1}, 3), HasSubstr("weight"));
}

TEST(Conv3d, ReplicasMustCoverTheRanks) {
  auto const with = [](Replicas const& replicas) {
    return refusal([&] {
      Conv3d<float> const plan(Space(), world(), replicas, {1, 2, 5, 5, 5}, Tensor<float, 5>({3, 2, 3, 3, 3}).view(),
                               {});
    });
  };
  EXPECT_THAT(with({}), HasSubstr("the replicas have 0 ranks"));
  EXPECT_THAT(with({{0, 1, Partition::rows}, {world().size(), 1, Partition::rows}}),
              HasSubstr("a replica has 0 ranks"));
  EXPECT_THAT(with({{world().size(), 1, Partition::blocks, {-1, -1, world().size()}}}), HasSubstr("-1 x -1 x"));
}

TEST(Conv3d, AWrongViewOnOneRankIsRefusedOnAll) {
  Shape const shape{1, 2, 5, 5, 5};
  Conv3d<float> plan(world(), Partition::input_channels, shape, Tensor<float, 5>({3, 2, 3, 3, 3}).view(), {});
  Tensor<float, 5> const x(shape);
  Tensor<float, 5> const y({1, 3, 3, 3, world().rank() == 0 ? 4 : 3});
  EXPECT_THAT(refusal([&] { plan.run(Space(), x.view(), y.view()); }), HasSubstr("y has the shape [1, 3, 3, 3, 4]"));
}

}  // namespace
}  // namespace shardops::test
