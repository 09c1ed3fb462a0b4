// The channels-last passes of the `team` form, against the same layers run one by one in float64.

#include <gtest/gtest.h>

#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/nn/layers.hpp"
#include "shardops/nn/network.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

/// A user's layer, which must get its channels first: it swaps the first and the last.
template <class T>
class SwapChannels : public nn::Layer<T> {
 public:
  Shape output_shape(nn::Shapes const& x) const override { return x[0]; }
  void run(Space const& space, nn::Inputs<T> const& x, nn::Output<T> const& y, Workspace /*workspace*/) const override {
    Index const channels = side(y, 1), plane = side(y, 2) * side(y, 3) * side(y, 4);
    for (Index i = 0; i < side(y, 0) * channels; ++i) {
      Index const from = i % channels == 0 ? i + channels - 1 : i % channels == channels - 1 ? i - channels + 1 : i;
      copy_bytes(space, y.data() + i * plane, x[0].data() + from * plane, plane * sizeof(Real<T>));
    }
  }
};

/// One list of layers as two networks. Value i is named i.
template <class T>
class Twins {
 public:
  Twins(Random& random, Shape const& largest, Shape const& smaller)
      : fused(largest), random_(random), exact_(largest), shapes_{{largest, smaller}} {
    name();
  }

  Index last() const { return static_cast<Index>(shapes_.size()) - 1; }
  Shape const& shape(Index value) const { return shapes_[value][0]; }

  /// Leaves it out if an input is too small for it.
  void conv(Index input, Index outputs, Shape const& taps, Conv3dOptions options) {
    Shape const sides{outputs, shape(input)[1] / options.groups, taps[0], taps[1], taps[2]};
    if (refusal([&] { conv3d_output_shape(shapes_[input][1], sides, options); }) != "no error") return;
    auto const weight = tensor<T, 5>(sides, 1 / std::sqrt(static_cast<double>(sides[1] * volume(taps))));
    auto const bias = tensor<float, 1>({random_.chance() ? outputs : 0}, 1);
    exact_.add(nn::Conv3d<double>(weight.second, bias.second, options), names(input));
    options.kernel = Kernel::team;
    options.workspace_bytes = random_.chance() ? 20'000 : options.workspace_bytes;
    fused.add(nn::Conv3d<T>(weight.first, bias.first, options), names(input));
    name();
  }

  void norm(Index input) {
    Index const channels = shape(input)[1];
    Index const groups = channels % 3 == 0 ? 3 : channels % 2 == 0 ? 2 : 1;
    auto const weight = tensor<T, 1>({random_.chance() ? channels : 0}, 1);
    auto const bias = tensor<float, 1>({random_.chance() ? channels : 0}, 1);
    both(nn::GroupNorm<T>(groups, 0.25, weight.first, bias.first, Kernel::team),
         nn::GroupNorm<double>(groups, 0.25, weight.second, bias.second), names(input));
  }

  void silu(Index input) { both(nn::Silu<T>(Kernel::team), nn::Silu<double>(), names(input)); }
  void swap(Index input) { both(SwapChannels<T>(), SwapChannels<double>(), names(input)); }
  void upsample(Index input, std::array<Index, 3> const& by) {
    both(nn::Upsample<T>(by, Kernel::team), nn::Upsample<double>(by), names(input));
  }

  /// To any value of its shape.
  void add(Index input) {
    Index other = 0;
    while (shapes_[other] != shapes_[input] || (other < input && random_.chance(0.3))) ++other;
    add(input, other);
  }

  void add(Index input, Index other) {
    nn::Names const inputs{{"input", std::to_string(input)}, {"other", std::to_string(other)}};
    both(nn::Add<T>(Kernel::team), nn::Add<double>(), inputs);
  }

  /// At both shapes, in exactly the predicted memory.
  void expect_same(bool with_nan = false) {
    exact_.prepare(Space());
    Index const live = buffer_usage().live_bytes;
    fused.prepare(Space());
    EXPECT_EQ(buffer_usage().live_bytes - live, fused.memory_bytes());
    for (Shape const& sides : shapes_[0]) {
      std::vector<double> x = rounded_to<T>(random_.normal(volume(sides)));
      if (with_nan) x[random_.integer(0, volume(sides) - 1)] = std::nan("");
      Tensor<double, 5> const want(exact_.output_shape(sides));
      Tensor<float, 5> const got(exact_.output_shape(sides));
      exact_.run(Space(), Tensor<double, 5>(sides, x).view(), want.view());
      fused.run(Space(), Tensor<T, 5>(sides, x).view(), got.view());
      EXPECT_TRUE(close(got.values(), want.values(), sizeof(T) == 2 ? 1e-2 : tolerance<T>)) << to_string(sides);
    }
  }

  nn::Network<T> fused;

 private:
  static nn::Names names(Index input) { return {{"input", std::to_string(input)}}; }

  void name() {
    if (is_named_) shapes_.push_back({exact_.output_shape(shapes_[0][0]), exact_.output_shape(shapes_[0][1])});
    is_named_ = true;
    fused.name(std::to_string(last()));
    exact_.name(std::to_string(last()));
  }

  template <class Fused, class Exact>
  void both(Fused first, Exact second, nn::Names const& inputs) {
    fused.add(std::move(first), inputs);
    exact_.add(std::move(second), inputs);
    name();
  }

  template <class U, int Rank>
  std::pair<In<U, Rank>, In<double, Rank>> tensor(Shape const& sides, double scale) {
    std::vector<double> values = random_.normal(volume(sides));
    for (double& value : values) value *= scale;
    auto const made = std::make_shared<std::pair<Tensor<U, Rank>, Tensor<double, Rank>>>(
        Tensor<U, Rank>(sides, values), Tensor<double, Rank>(sides, rounded_to<U>(values)));
    tensors_.push_back(made);
    return {made->first.view(), made->second.view()};
  }

  Random& random_;
  nn::Network<double> exact_;
  std::vector<std::array<Shape, 2>> shapes_;
  std::vector<std::shared_ptr<void>> tensors_;
  bool is_named_ = false;
};

/// Mostly of three taps and a stride of 1, which is what can be folded.
template <class T>
void add_random_conv(Random& random, Twins<T>& twins, Index input) {
  Conv3dOptions options;
  Shape taps(3);
  for (int axis = 0; axis < 3; ++axis) {
    taps[axis] = random.chance(0.75) ? 3 : random.integer(1, 4);
    options.stride[axis] = random.chance(0.9) ? 1 : 2;
    options.dilation[axis] = random.chance(0.9) ? 1 : 2;
    options.padding[axis] = random.chance(0.7) ? 1 : random.integer(0, 2);
  }
  options.causal = random.chance(0.3);
  options.padding_mode = random.chance(0.3) ? Conv3dPadding::replicate : Conv3dPadding::zeros;
  options.groups = twins.shape(input)[1] % 2 == 0 && random.chance(0.15) ? 2 : 1;
  twins.conv(input, options.groups * random.integer(1, 9), taps, options);
}

template <class T>
Twins<T> random_twins(Random& random) {
  Shape const largest{2, random.integer(1, 9), random.integer(1, 3), random.integer(1, 6), random.integer(1, 5)};
  Shape smaller = largest;
  for (int const axis : {0, 2, 3, 4}) smaller[axis] = random.integer(1, largest[axis]);
  return {random, largest, smaller};
}

std::array<Index, 3> random_factor(Random& random) {
  return {random.integer(1, 2), random.chance(0.7) ? 2 : random.integer(1, 4), random.chance(0.7) ? 2 : 1};
}

template <class T>
class FusionTest : public testing::Test {};
using Operands = testing::Types<float, bfloat16>;
TYPED_TEST_SUITE(FusionTest, Operands, );

TYPED_TEST(FusionTest, RandomGraphsOfLayers) {
  Random random(60 + sizeof(TypeParam));
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    Twins<TypeParam> twins = random_twins<TypeParam>(random);
    add_random_conv(random, twins, 0);
    for (int layer = 0; layer < 7; ++layer) {
      Index const input = random.chance(0.85) ? twins.last() : random.integer(0, twins.last());
      Index const kind = random.integer(0, 10);
      if (kind <= 1) add_random_conv(random, twins, input);
      if (kind == 2 || kind == 3) twins.norm(input);
      if (kind == 4 || kind == 5) twins.silu(input);
      if (kind == 6 || kind == 7) twins.add(input);
      if (kind == 8) twins.swap(input);
      if (kind >= 9 && volume(twins.shape(input)) < 1500) twins.upsample(input, random_factor(random));
    }
    twins.expect_same();
  }
}

TYPED_TEST(FusionTest, AFoldedUpsamplingKeepsANanInItsStencilAndANormInItsItem) {
  Random random(70 + sizeof(TypeParam));
  for (int trial = 0; trial < 40; ++trial) {
    SCOPED_TRACE(trial);
    Twins<TypeParam> twins = random_twins<TypeParam>(random);
    if (trial % 2 == 1) {
      twins.conv(0, 6, {1, 1, 1}, {});
      twins.norm(1);
    }
    if (trial % 4 < 3) twins.upsample(twins.last(), random_factor(random));
    add_random_conv(random, twins, twins.last());
    twins.expect_same(trial % 3 > 0);
  }
}

TYPED_TEST(FusionTest, AConvolutionsActivationReachesEveryReader) {
  Random random(75);
  Conv3dOptions options;
  options.padding = {1, 1, 1};
  for (Activation const activation : {Activation::relu, Activation::gelu, Activation::silu}) {
    options.activation = activation;
    for (int reader = 0; reader < 6; ++reader) {
      SCOPED_TRACE(reader);
      Twins<TypeParam> twins(random, {2, 3, 2, 3, 4}, {1, 3, 2, 2, 3});
      twins.upsample(0, {1, 2, 2});
      twins.conv(1, 6, {3, 3, 3}, options);
      twins.upsample(2, {1, 1, 1});
      if (reader == 0) twins.conv(2, 6, {3, 3, 3}, options);
      if (reader == 1) twins.norm(2);
      if (reader == 2) twins.silu(2);
      if (reader == 3) twins.swap(2);
      if (reader < 5) twins.add(twins.last());
      // The sums are still there after a reader has had the value written out.
      if (reader < 4) twins.add(3, twins.last());
      twins.expect_same(reader == 0);
    }
  }
}

TEST(Fusion, ManyChannelsGoInUnevenRuns) {
  Random random(80);
  Twins<float> twins(random, {2, 77, 3, 4, 5}, {1, 77, 3, 3, 4});
  Conv3dOptions options;
  options.padding = {1, 1, 1};
  twins.conv(0, 130, {3, 3, 3}, options);
  twins.norm(1);
  twins.upsample(2, {2, 2, 2});
  twins.conv(3, 5, {3, 3, 3}, options);
  twins.expect_same();
}

TEST(Fusion, AMeanOfEqualValuesKeepsTheTolerance) {
  for (Shape const& x : {Shape{1, 1024, 3, 3, 3}, Shape{1, 1, 1, 127, 127}}) {
    auto const terms = static_cast<std::size_t>(volume(x));
    Tensor<float, 5> const weight(x, std::vector<double>(terms, 1.0 / static_cast<double>(terms)));
    Conv3dOptions options;
    options.kernel = Kernel::team;
    nn::Network<float> network(x);
    network.add(nn::Conv3d<float>(weight.view(), {}, options));
    network.prepare(Space());
    Tensor<float, 5> const y({1, 1, 1, 1, 1});
    network.run(Space(), Tensor<float, 5>(x, std::vector<double>(terms, 0.7)).view(), y.view());
    EXPECT_TRUE(close(y.values(), {0.7}, tolerance<float>)) << to_string(x);
  }
}

TEST(Fusion, NeverStoresAFoldedUpsampling) {
  Tensor<float, 5> const weight({8, 64, 3, 3, 3});
  Conv3dOptions options;
  options.padding = {1, 1, 1};
  options.kernel = Kernel::team;
  options.workspace_bytes = 1'000'000;
  Shape const shape{1, 64, 64, 128, 128};
  nn::Network<float> network(shape);
  network.add(nn::Upsample<float>({2, 2, 2}, Kernel::team)).add(nn::Conv3d<float>(weight.view(), {}, options));
  EXPECT_LT(network.memory_bytes(), 8.0 * sizeof(float) * static_cast<double>(volume(shape)));
}

}  // namespace
}  // namespace shardops::test
