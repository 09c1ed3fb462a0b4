#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "conv3d/plain.hpp"
#include "shardops/exec/conv/vendor_conv.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/winograd.hpp"
#include "shardops/ops/conv3d/local_conv3d.hpp"

namespace shardops::test {
namespace {

using testing::HasSubstr;
using Algorithm = Conv3dAlgorithm;

/// Nothing here communicates, so one run of the suite is enough.
class Local : public testing::Test {
  void SetUp() override {
    if (world().size() > 1) GTEST_SKIP();
  }
};

template <class T>
LocalConv3d<T> plan_for(Convolution const& problem, Shape const& usual_shape) {
  Tensor<T, 5> const weight(problem.weight_shape, problem.weight);
  Tensor<Real<T>, 1> const bias({static_cast<Index>(problem.bias.size())}, problem.bias);
  return {usual_shape, weight.view(), bias.view(), problem.options};
}

/// Runs a plan made for `usual_shape`, on scratch full of NaN, and holds its memory against the prediction.
template <class T>
void check(Convolution const& unrounded, Shape const& usual_shape) {
  Convolution problem = rounded<T>(unrounded);
  Tensor<T, 5> const x(problem.x_shape, problem.x);
  std::vector<double> const want = problem.y();
  for (std::string const& name : problem.kernel_names(element_of<T>())) {
    problem.options.kernel_name = name;
    SCOPED_TRACE(problem.describe());
    Index const held = buffer_usage().live_bytes;
    LocalConv3d<T> const plan = plan_for<T>(problem, usual_shape);
    auto const memory = local_conv3d_memory(usual_shape, problem.weight_shape, element_of<T>(), problem.options);
    EXPECT_EQ(buffer_usage().live_bytes - held, memory.plan_bytes);
    EXPECT_TRUE(ran(plan.algorithm(), name));
    EXPECT_EQ(plan.scratch_bytes(), memory.scratch_bytes);
    Tensor<Real<T>, 5> const y(problem.y_shape());
    plan.run(Space(), x.view(), y.view(), to_device("scratch", std::vector<char>(plan.scratch_bytes(), '\xff')));
    EXPECT_TRUE(close(y.values(), want, tolerance_for<T>(problem.options)));
  }
}

Conv3dOptions with(Algorithm algorithm, Index padding = 0, Index groups = 1) {
  Conv3dOptions options;
  options.algorithm = algorithm;
  options.padding = {padding, padding, padding};
  options.groups = groups;
  return options;
}

TEST_F(Local, APlanServesOtherShapesThanItsUsualOne) {
  Random random(1);
  std::set<std::string> tried;
  for (int i = 0; i < 60; ++i) {
    Convolution problem = i < 40 ? random_convolution(random) : random_thin_convolution(random);
    Shape usual = problem.x_shape;
    for (int axis : {0, 2, 3, 4})
      (random.chance() ? usual : problem.x_shape)[axis] += random.integer(0, axis == 0 ? 1 : 4);
    problem.fill(random);
    check<float>(problem, usual);
    if (i % 4 == 0) check<bfloat16>(problem, usual);
    for (std::string const& name : problem.kernel_names(i % 4 == 0 ? Element::bfloat16 : Element::float32)) {
      tried.insert(name);
    }
  }
  EXPECT_EQ(tried.insert("device_cudnn").second, !has_vendor_conv());
  EXPECT_THAT(tried, testing::UnorderedElementsAreArray(conv3d::kernels().names()));
}

/// Which blocks the host's Winograd takes depends on the processor, so they are given here.
template <class T>
void check_blocking(Convolution const& problem, conv3d::WinogradBlocks const& blocks, std::string const& method) {
  auto const geometry = conv3d::geometry_of(problem.x_shape, problem.weight_shape, problem.options);
  conv3d::Problem const local{geometry, geometry.extent(), element_of<T>(), problem.options};
  conv3d::HostWinograd<T> kernel(Space(), local, sized(blocks, local));
  EXPECT_EQ(kernel.method(), method);
  kernel.set_weights(Space(), Tensor<T, 5>(problem.weight_shape, problem.weight).view());
  Tensor<T, 5> const x(problem.x_shape, problem.x);
  Tensor<T, 1> const bias({geometry.outputs}, problem.bias);
  Tensor<T, 5> const y(problem.y_shape());
  conv3d::Patch const all = conv3d::patch_of(geometry.extent());
  auto const scratch =
      to_device("scratch", std::vector<char>(sized(blocks, local).scratch_bytes(host_workers()), '\xff'));
  Progress progress(1);
  kernel.run(Space(),
             {geometry,
              {conv3d::subtensor<T const>(x.view().data(), geometry.inputs, geometry.input_patch())},
              bias.view(),
              conv3d::subtensor(y.view().data(), geometry.outputs, all),
              all},
             Workspace(scratch), progress);
  EXPECT_TRUE(close(y.values(), problem.y(), tolerance<T>)) << method;
}

TEST_F(Local, EveryBlockingForALargeLayerIsRight) {
  if (!runs_on_host()) GTEST_SKIP();
  auto const problem = rounded<float>(convolution({1, 150, 7, 8, 12}, {70, 150, 3, 3, 3}, with(Algorithm::winograd)));
  for (Index const frames : {1, 2, 4}) {
    for (bool const shared : {false, true}) {
      std::string const method = "winograd F(" + std::to_string(frames) + "x4x4, 3x3x3) (simd), " +
                                 (shared ? "shared" : "private") + " blocks";
      check_blocking<float>(problem, {frames, {1, 4, 4, 8}, shared}, method);
      check_blocking<double>(problem, {frames, {1, frames, 8, 4}, shared}, method);
    }
  }
}

TEST_F(Local, NewWeightsReplaceTheOld) {
  Convolution problem = convolution({1, 3, 4, 5, 6}, {2, 3, 3, 3, 3});
  LocalConv3d<float> plan = plan_for<float>(problem, problem.x_shape);
  Random random(2);
  problem.fill(random, false);
  Tensor<float, 5> const weight(problem.weight_shape, problem.weight);
  plan.set_weights(Space(), weight.view(), {});
  Tensor<float, 5> const y(problem.y_shape());
  Buffer<char> const scratch("scratch", plan.scratch_bytes());
  plan.run(Space(), Tensor<float, 5>(problem.x_shape, problem.x).view(), y.view(), Workspace(scratch));
  EXPECT_TRUE(close(y.values(), problem.y(), tolerance<float>));
  EXPECT_THAT(refusal([&] { plan.set_weights(Space(), weight.view(), Tensor<float, 1>({3}).view()); }),
              HasSubstr("bias has 3"));
}

TEST_F(Local, AKernelThatIsUnknownOrDoesNotApplyIsRefused) {
  Convolution problem = convolution({1, 3, 4, 5, 6}, {2, 3, 1, 3, 3});
  auto const forcing = [&](char const* name) {
    problem.options.kernel_name = name;
    return refusal([&] { plan_for<float>(problem, problem.x_shape); });
  };
  EXPECT_THAT(forcing("fft"), testing::AllOf(HasSubstr("\"fft\" is not a kernel"), HasSubstr("device_im2col")));
  EXPECT_THAT(forcing("device_winograd"), HasSubstr("\"device_winograd\" does not apply"));
}

TEST_F(Local, FewOutputsOnLongRows) {
  for (Index outputs = 1; outputs <= 4; ++outputs) {
    auto const problem = convolution({1, 14, 3, 23, 37}, {2 * outputs, 7, 3, 3, 3}, with(Algorithm::direct, 1, 2));
    check<float>(problem, problem.x_shape);
    check<double>(problem, problem.x_shape);
  }
}

TEST_F(Local, Tf32KeepsItsOwnTolerance) {
  Random random(4);
  for (int i = 0; i < 12; ++i) {
    Convolution problem = random_convolution(random);
    problem.options.tf32 = true;
    check<float>(problem, problem.x_shape);
    check<bfloat16>(problem, problem.x_shape);
  }
}

TEST_F(Local, WideBfloat16LayersGoInSeveralPartsAndRuns) {
  auto const pointwise = convolution({2, 2 * 550, 1, 3, 5}, {2 * 270, 550, 1, 1, 1}, with(Algorithm::automatic, 0, 2));
  check<bfloat16>(pointwise, pointwise.x_shape);
  Conv3dOptions options = with(Algorithm::automatic, 1);
  options.stride = {1, 2, 2};
  options.activation = Activation::relu;
  Convolution strided = convolution({1, 21, 2, 9, 150}, {33, 21, 3, 3, 3}, options);
  strided.x[500] = std::nan("");
  check<bfloat16>(strided, strided.x_shape);
}

TEST_F(Local, DenormalBfloat16SamplesCount) {
  Convolution problem = convolution({1, 3, 2, 5, 6}, {2, 3, 1, 1, 1});
  problem.bias.clear();
  for (double& value : problem.x) value *= 0x1p-129;
  for (double& value : problem.weight) value *= 0x1p100;
  if (runs_on_host()) check<bfloat16>(problem, problem.x_shape);
}

TEST_F(Local, ManyFramesAndChannelsGoInUnevenRuns) {
  auto const problem = convolution({2, 2 * 77, 13, 5, 7}, {2 * 9, 77, 3, 3, 3}, with(Algorithm::automatic, 1, 2));
  check<float>(problem, problem.x_shape);
}

TEST_F(Local, FewerFramesThanUsualFitTheScratch) {
  for (Index frames = 1; frames <= 13; ++frames) {
    auto const problem = convolution({1, 24, frames, 3, 3}, {2, 24, 3, 3, 3}, with(Algorithm::winograd, 1));
    check<float>(problem, {1, 24, frames + 1, 3, 3});
  }
}

TEST_F(Local, PointwiseFiltersTakeManyItemsOrManyGroups) {
  for (Index const groups : {2, 5}) {
    auto const problem =
        convolution({3, groups * 6, 2, 3, 7}, {groups * 4, 6, 1, 1, 1}, with(Algorithm::automatic, 0, groups));
    check<float>(problem, problem.x_shape);
  }
}

/// float16 would hold none of these.
TEST_F(Local, ChannelsAndFiltersOfAnyScaleKeepTheTolerance) {
  for (double const scale : {1e-33, 1e-12, 1e12, 1e25}) {
    Convolution problem = convolution({1, 3, 5, 6, 7}, {2, 3, 3, 3, 3});
    problem.bias.clear();
    for (std::size_t i = 0; i < problem.x.size(); ++i) problem.x[i] *= i < 5 * 6 * 7 ? 1e9 * scale : scale;
    for (std::size_t i = 0; i < problem.weight.size(); ++i) problem.weight[i] *= i / 27 % 3 == 0 ? 1e-9 : 1;
    check<float>(problem, problem.x_shape);
    for (double& value : problem.x) value /= scale;
    for (double& value : problem.weight) value *= std::sqrt(scale);
    check<float>(problem, problem.x_shape);
  }
}

TEST_F(Local, LongSumsKeepTheTolerance) {
  for (Algorithm const algorithm : {Algorithm::direct, Algorithm::winograd}) {
    Convolution problem = convolution({1, 2048, 6, 6, 6}, {2, 2048, 3, 3, 3}, with(algorithm));
    for (double& value : problem.x) value = std::fabs(value) + 1;  // as after an activation
    check<float>(problem, {1, 2048, 18, 66, 66});
  }
  auto const for_tensor_cores = convolution({1, 2048, 4, 4, 6}, {8, 2048, 3, 3, 3}, with(Algorithm::direct));
  check<bfloat16>(for_tensor_cores, for_tensor_cores.x_shape);
  auto const wide = convolution({1, 2, 11, 12, 13}, {1, 2, 11, 11, 11});
  check<float>(wide, wide.x_shape);
}

TEST_F(Local, MeansOfEqualValuesKeepTheTolerance) {
  for (Shape const& filter : std::vector<Shape>{{1, 1, 127, 127},
                                                {1, 12, 73, 144},
                                                {1, 1, 1, 300'000},
                                                {1, 700, 3, 50},
                                                {200'000, 1, 1, 1},
                                                {512, 3, 3, 3},
                                                {2048, 3, 3, 3},
                                                {20'000, 3, 3, 3}}) {
    for (Index const outputs : {1, 4}) {
      Convolution problem = convolution({1, filter[0], filter[1] + 1, filter[2] + 1, filter[3] + 2},
                                        {outputs, filter[0], filter[1], filter[2], filter[3]});
      problem.x.assign(problem.x.size(), outputs == 1 ? 1 : 0.7);
      problem.weight.assign(problem.weight.size(), 1 / static_cast<double>(volume(filter)));
      problem.bias.clear();
      check<float>(problem, problem.x_shape);
    }
  }
}

/// Holds the outputs whose stencils have none of the large values to the tolerance, as if there were no others.
void check_beyond_stencils(Convolution problem, std::vector<Index> const& places, double large) {
  for (Index const place : places) problem.x[place] = std::nan("");
  std::vector<double> const want = rounded<float>(problem).y();
  for (Index const place : places) problem.x[place] = large;
  Tensor<float, 5> const x(problem.x_shape, problem.x);
  for (std::string const& name : problem.kernel_names()) {
    problem.options.kernel_name = name;
    LocalConv3d<float> const plan = plan_for<float>(problem, problem.x_shape);
    Tensor<float, 5> const y(problem.y_shape());
    plan.run(Space(), x.view(), y.view(), {"scratch", plan.scratch_bytes()});
    std::vector<double> got = y.values();
    EXPECT_TRUE(close(got, rounded<float>(problem).y(), tolerance<float>)) << name << ' ' << large;
    for (std::size_t i = 0; i < got.size(); ++i) got[i] += 0 * want[i];
    EXPECT_TRUE(close(got, want, tolerance<float>)) << name << ' ' << large;
  }
}

TEST_F(Local, ALargeValueSpoilsNothingBeyondItsStencil) {
  Random random(3);
  for (double const large : {20.0, 1e2, -1e3, 1e5, 1e20}) {
    Convolution problem = convolution({1, 36, 6, 11, 14}, {4, 18, 3, 3, 3}, with(Algorithm::automatic, 1, 2));
    check_beyond_stencils(problem, {random.integer(0, volume(problem.x_shape) - 1)}, large);

    std::vector<Index> ocean;  // a fill value, in every channel
    for (Index i = 0; i < volume(problem.x_shape); ++i) {
      if (i % 14 > 5) ocean.push_back(i);
    }
    check_beyond_stencils(problem, ocean, large);

    // Another channel is larger still, but its weights are small.
    std::fill_n(problem.x.begin(), 6 * 11 * 14, 1e22);
    for (Index output = 0; output < 2; ++output) std::fill_n(problem.weight.begin() + output * 18 * 27, 27, 1e-24);
    check_beyond_stencils(problem, {1400}, large);
  }
  Convolution empty = convolution({1, 2, 7, 9, 9}, {2, 2, 3, 3, 3});
  empty.x.assign(empty.x.size(), 0);
  check_beyond_stencils(empty, {283}, 1e20);
}

TEST_F(Local, AStrideOfTwoKeepsLongSumsAndLargeValuesRight) {
  Conv3dOptions options = with(Algorithm::automatic, 1);
  options.stride = {1, 2, 2};
  Convolution problem = convolution({1, 9, 5, 11, 14}, {4, 9, 3, 3, 3}, options);
  EXPECT_THAT(problem.kernel_names(), testing::Contains("host_pairs").Times(runs_on_host() ? 1 : 0));
  for (Index place = 300; place < 330; ++place) check_beyond_stencils(problem, {place}, 1e20);

  for (double& value : problem.x) value = std::copysign(3e38, value);  // their differences overflow
  for (double& value : problem.weight) value *= 1e-3;
  check<float>(problem, problem.x_shape);

  Convolution mean = convolution({1, 20'000, 3, 5, 5}, {2, 20'000, 3, 3, 3}, options);
  mean.x.assign(mean.x.size(), 0.7);
  mean.weight.assign(mean.weight.size(), 1 / 540'000.0);
  mean.bias.clear();
  check<float>(mean, mean.x_shape);
}

TEST_F(Local, TriplesOfFramesKeepLargeValuesInTheirStencils) {
  Conv3dOptions options = with(Algorithm::automatic, 1);
  options.stride = {2, 2, 2};
  // The last tile has three outputs, two and one.
  for (Index const frames : {5, 9, 19}) {
    Convolution const problem = convolution({1, 9, frames, 5, 7}, {4, 9, 3, 3, 3}, options);
    check<float>(problem, problem.x_shape);
    for (Index frame = 0; frame < lesser<Index>(frames, 7); ++frame)
      check_beyond_stencils(problem, {frame * 35 + 17}, 1e20);
  }
}

TEST_F(Local, HugeStepsCopyNothingHuge) {
  Conv3dOptions options;
  options.stride = {Index{1} << 62, Index{1} << 40, 1};
  options.padding = {0, Index{1} << 40, Index{1} << 40};
  options.dilation = {1, 1, Index{1} << 40};
  auto const problem = convolution({1, 2, 3, 4, 5}, {2, 2, 2, 2, 3}, options);
  check<float>(problem, problem.x_shape);
  if (runs_on_host()) check<bfloat16>(problem, problem.x_shape);
}

TEST_F(Local, ValuesThatOverflowOnlyInTheTransformsComeOutRight) {
  Convolution problem = convolution({1, 1, 6, 6, 6}, {1, 1, 3, 3, 3}, with(Algorithm::winograd));
  for (double& value : problem.x) value = std::copysign(3e38, value);
  for (double& value : problem.weight) value *= 1e-3;
  check<float>(problem, problem.x_shape);
}

TEST_F(Local, EveryKernelActivatesItsWholeSum) {
  Random random(5);
  for (Activation const activation : {Activation::relu, Activation::gelu, Activation::silu}) {
    for (Index const taps : {1, 3}) {
      Convolution problem =
          convolution({2, 2 * 30, 3, 5, 18}, {2 * 3, 30, taps, taps, taps}, with(Algorithm::automatic, taps / 2, 2));
      for (double& value : problem.weight) value /= 4 * static_cast<double>(taps);
      problem.options.activation = activation;
      check<double>(problem, problem.x_shape);
      problem.x[random.integer(0, volume(problem.x_shape) - 1)] = std::nan("");
      check<float>(problem, problem.x_shape);
    }
  }
}

TEST_F(Local, ReluHidesNothingFromWinogradsChecks) {
  Convolution problem = convolution({1, 1, 6, 10, 10}, {2, 1, 3, 3, 3}, with(Algorithm::winograd));
  problem.options.activation = Activation::relu;
  check_beyond_stencils(problem, {234}, 1e20);
  for (double& value : problem.x) value = std::copysign(3e38, value);
  for (double& value : problem.weight) value *= 1e-3;
  check<float>(problem, problem.x_shape);
}

TEST_F(Local, TasksRunOnePlanAtOnce) {
  if (!runs_on_host()) GTEST_SKIP();
  auto const problem = rounded<float>(convolution({1, 20, 4, 9, 9}, {20, 20, 3, 3, 3}, with(Algorithm::winograd, 1)));
  LocalConv3d<float> const plan = plan_for<float>(problem, problem.x_shape);
  Tensor<float, 5> const x(problem.x_shape, problem.x);
  std::vector<Tensor<float, 5>> results;
  std::vector<Buffer<char>> scratch;
  for (int task = 0; task < 4; ++task) {
    results.emplace_back(problem.y_shape());
    scratch.emplace_back("scratch", plan.scratch_bytes());
  }
  Space const space;
  host_for("tasks", 4,
           [&](Index task, int /*worker*/) { plan.run(space, x.view(), results[task].view(), scratch[task]); });
  for (auto const& y : results) EXPECT_TRUE(close(y.values(), problem.y(), tolerance<float>));
}

TEST_F(Local, RefusesWhatDoesNotFitThePlan) {
  auto const problem = convolution({1, 2, 4, 4, 4}, {3, 2, 3, 3, 3}, with(Algorithm::winograd));
  LocalConv3d<float> const plan = plan_for<float>(problem, problem.x_shape);
  auto const running = [&](Shape const& x, Shape const& y, Index scratch) {
    return refusal([&] {
      plan.run(Space(), Tensor<float, 5>(x).view(), Tensor<float, 5>(y).view(), {"scratch", scratch});
    });
  };
  Index const enough = plan.scratch_bytes();
  EXPECT_THAT(running({1, 3, 4, 4, 4}, {1, 3, 2, 2, 2}, enough), HasSubstr("x has 3"));
  EXPECT_THAT(running({1, 2, 4, 4, 4}, {1, 3, 2, 2, 3}, enough), HasSubstr("y has the shape"));
  EXPECT_THAT(running({1, 2, 4, 4, 4}, {1, 3, 2, 2, 2}, enough - 1), HasSubstr("scratch has"));
}

}  // namespace
}  // namespace shardops::test
