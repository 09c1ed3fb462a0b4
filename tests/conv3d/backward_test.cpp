#include <gmock/gmock.h>

#include <set>

#include "conv3d/place.hpp"
#include "shardops/ops/conv3d/conv3d.hpp"
#include "shardops/ops/conv3d/plan/gradient_sums.hpp"

namespace shardops::test {
namespace {

/// A rank's part of a convolution, with room for all that a backward pass makes.
template <class T>
struct Training {
  using R = Real<T>;

  Training(Convolution const& unrounded, Replicas const& replicas, Random& random)
      : problem(rounded<T>(unrounded)),
        all_grad_y(rounded_to<T>(random.normal(volume(problem.y_shape())))),
        place(random_place(problem, replicas, world().rank(), random)),
        boxes(boxes_of(problem, place, true)),
        shard(shard_of(problem, place, true)),
        x(shard.x_shape, shard.x),
        weight(shard.weight_shape, shard.weight),
        bias({static_cast<Index>(shard.bias.size())}, shard.bias),
        grad_x(unwritten<R, 5>(shard.x_shape)),
        grad_weight(unwritten<R, 5>(shard.weight_shape)),
        grad_bias(unwritten<R, 1>({shard.weight_shape[0]})),
        plan(Space(), world(), replicas, shard.x_shape, weight.view(), bias.view(), with_gradients(problem.options)),
        grad_y(extents(plan.output_box()), slice(all_grad_y, problem.y_shape(), plan.output_box())),
        y(unwritten<R, 5>(extents(plan.output_box()))) {}

  static Conv3dOptions with_gradients(Conv3dOptions options) {
    options.gradients = true;
    return options;
  }

  Conv3dGradients<T> everything() const {
    return {grad_x.view(), grad_weight.view(), grad_bias.view(), true, y.view()};
  }
  void backward(Conv3dGradients<T> const& wanted) { plan.backward(Space(), x.view(), grad_y.view(), wanted); }

  void expect_plain(Conv3dGradients<T> const& wanted) {
    SCOPED_TRACE(problem.describe() + " partition " + std::to_string(static_cast<int>(place.split.partition)) + " " +
                 plan.algorithm());
    backward(wanted);
    PlainGradients const want = problem.gradients(all_grad_y);
    // The gradient before an activation is rounded to bfloat16 again.
    double const bound = sizeof(T) == 2 ? 1e-2 : tolerance<T>;
    EXPECT_TRUE(!wanted.x || part_is_close(grad_x.values(), want.x, boxes.grouped, boxes.x, bound));
    EXPECT_TRUE(!wanted.weight ||
                part_is_close(grad_weight.values(), want.weight, problem.weight_shape, boxes.weight, bound));
    EXPECT_TRUE(!wanted.bias ||
                part_is_close(grad_bias.values(), want.bias, {problem.weight_shape[0]}, {boxes.weight[0]}, bound));
    EXPECT_TRUE(!wanted.y || part_is_close(y.values(), problem.y(), problem.y_shape(), plan.output_box(), bound));
  }

  Convolution problem;
  std::vector<double> all_grad_y;
  Place place;
  ShardBoxes boxes;
  Convolution shard;
  Tensor<T, 5> x, weight;
  Tensor<R, 1> bias;
  Tensor<R, 5> grad_x, grad_weight;
  Tensor<R, 1> grad_bias;
  Conv3d<T> plan;
  Tensor<T, 5> grad_y;
  Tensor<R, 5> y;
};

Replicas one_replica(Convolution const& problem, int number, Random& random) {
  if (number % 7 == 6) return {random_blocks(world().size(), problem.x_shape[0], random)};
  return {{world().size(), problem.x_shape[0], partitions[number % 7]}};
}

template <class T>
void expect_plain_gradients(std::uint64_t seed, int count) {
  Random random(seed + world().size());
  for (int i = 0; i < count + 8; ++i) {
    Convolution problem = i < count ? random_convolution(random) : random_thin_convolution(random);
    problem.options.activation = random_activation<T>(random);
    for (double& value : problem.weight) value /= 8;
    problem.options.kernel = kernels()[i / 8 % kernels().size()];
    if (random.chance(0.4)) problem.options.workspace_bytes = volume(problem.y_shape()) * random.integer(4, 60);
    Training<T> training(problem,
                         i % 8 == 7 ? random_replicas(problem.x_shape[0], random) : one_replica(problem, i % 8, random),
                         random);
    Conv3dGradients<T> wanted = training.everything();
    if (random.chance(0.2)) wanted.x.reset();
    if (random.chance(0.2)) wanted.weight.reset();
    if (random.chance(0.2)) wanted.bias.reset();
    if (random.chance()) wanted.y.reset();
    training.expect_plain(wanted);
  }
}

TEST(Conv3dBackward, RandomConfigurationsInFloat32) { expect_plain_gradients<float>(700, 128); }
TEST(Conv3dBackward, RandomConfigurationsInFloat64) { expect_plain_gradients<double>(800, 48); }
TEST(Conv3dBackward, RandomConfigurationsInBfloat16) { expect_plain_gradients<bfloat16>(900, 32); }

TEST(Conv3dBackward, ThickLayersTakeTheirOwnKernels) {
  Random random(11);
  Conv3dOptions options;
  options.padding = {1, 1, 1};
  Convolution problem = convolution({1, 35, 4, 9, 14}, {37, 35, 3, 3, 3}, options);
  std::set<std::string> algorithms;
  for (Kernel const kernel : kernels()) {
    for (Conv3dAlgorithm const algorithm : {Conv3dAlgorithm::direct, Conv3dAlgorithm::winograd}) {
      problem.options.kernel = kernel;
      problem.options.algorithm = algorithm;
      Training<float> training(problem, {{world().size(), 1, Partition::rows}}, random);
      training.expect_plain(training.everything());
      algorithms.insert(training.plan.algorithm());
    }
  }
  if (world().size() > 1 || !runs_on_host()) return;
  EXPECT_THAT(algorithms, testing::Contains(testing::ContainsRegex("weight's gradient [wW]inograd")));
  EXPECT_THAT(algorithms, testing::Contains(testing::HasSubstr("weight's gradient direct")));
}

TEST(Conv3dBackward, TheGradientsAreAdjoints) {
  Random random(12);
  for (int i = 0; i < 20; ++i) {
    Convolution problem = random_convolution(random);
    problem.bias.clear();
    Training<double> training(problem, one_replica(problem, 3 + i % 4, random), random);
    Conv3dGradients<double> shares = training.everything();
    shares.sum_over_ranks = false;
    training.backward(shares);
    double const product = world_dot(training.grad_y.values(), training.y.values());
    double const bound = 1e-12 * std::sqrt(world_dot(training.y.values(), training.y.values())) * 100;
    EXPECT_NEAR(world_dot(training.grad_x.values(), training.shard.x), product, bound) << problem.describe();
    EXPECT_NEAR(world_dot(training.grad_weight.values(), training.shard.weight), product, bound) << problem.describe();
  }
}

TEST(Conv3dBackward, ALongSumOfLikeTermsIsAccurateAndRepeats) {
  Random random(13);
  Convolution problem = convolution({1, 2, 20, 100, 100}, {3, 2, 1, 1, 2});
  std::fill(problem.x.begin(), problem.x.end(), 0.1);
  for (Kernel const kernel : kernels()) {
    problem.options.kernel = kernel;
    Training<float> training(problem, {{world().size(), 1, Partition::rows}}, random);
    std::fill(training.all_grad_y.begin(), training.all_grad_y.end(), 0.7F);
    Kokkos::deep_copy(training.grad_y.view(), 0.7F);
    training.expect_plain(training.everything());
    std::vector<double> const first = training.grad_weight.values();
    training.backward(training.everything());
    EXPECT_EQ(training.grad_weight.values(), first);
  }
}

TEST(Conv3dBackward, NewWeightsReachTheGradientOfX) {
  Random random(14);
  Convolution const problem = convolution({1, 3, 5, 6, 7}, {4, 3, 3, 3, 3});
  Training<float> training(problem, {{world().size(), 1, Partition::frames}}, random);
  training.problem.weight = rounded_to<float>(random.normal(volume(problem.weight_shape)));
  training.plan.set_weights(Space(), Tensor<float, 5>(problem.weight_shape, training.problem.weight).view(),
                            training.bias.view());
  training.expect_plain(training.everything());
}

TEST(Conv3dBackward, RefusesOnAllRanksWhatOneGetsWrong) {
  Random random(15);
  Training<float> training(convolution({1, 2, 5, 4, 4}, {2, 2, 3, 3, 3}), {{world().size(), 1, Partition::frames}},
                           random);
  Tensor<float, 1> const wrong({5});
  Conv3dGradients<float> wanted = training.everything();
  if (world().rank() == 0) wanted.bias = wrong.view();
  EXPECT_THAT(refusal([&] { training.backward(wanted); }), testing::HasSubstr("grad_bias"));
  if (world().rank() == 0) wanted.bias.reset();
  if (world().size() > 1) {
    EXPECT_THAT(refusal([&] { training.backward(wanted); }), testing::HasSubstr("gradients"));
  }
  Conv3d<float> forward_only(Space(), world(), Partition::frames, training.shard.x_shape, training.weight.view(),
                             training.bias.view());
  EXPECT_THAT(refusal([&] { forward_only.backward(Space(), training.x.view(), training.grad_y.view(), {}); }),
              testing::HasSubstr("gradients"));
}

}  // namespace
}  // namespace shardops::test
