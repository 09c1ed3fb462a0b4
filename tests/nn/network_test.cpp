// Networks built in C++. tests/tiled/layers_test.cpp holds random ones, built from decks, against plain loops.

#include "shardops/nn/network.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/nn/layers.hpp"
#include "shardops/ops/tiled/tiled_decode.hpp"
#include "support/testing.hpp"

namespace shardops::test {

/// The layer of docs/nn.md.
class Relu : public nn::Layer<float> {
 public:
  Shape output_shape(nn::Shapes const& x) const override { return x[0]; }
  bool works_in_place() const override { return true; }

  void run(Space const& space, nn::Inputs<float> const& x, Out<float, 5> const& y,
           Workspace /*workspace*/) const override {
    In<float, 1> const from = view_of(x[0].data(), y.size());
    Out<float, 1> const to = view_of(y.data(), y.size());
    Kokkos::parallel_for(
        "relu", Kokkos::RangePolicy<Space>(space, 0, to.size()),
        KOKKOS_LAMBDA(Index i) { to(i) = from(i) < 0 ? 0 : from(i); });
  }
};

namespace {

using testing::HasSubstr;

/// The network of docs/nn.md.
std::shared_ptr<nn::Network<float>> documented_network(In<float, 5> weight, In<float, 1> bias) {
  auto network = std::make_shared<nn::Network<float>>(Shape{1, 4, 2, 8, 8});  // the largest input
  network->add(nn::Conv3d<float>(weight, bias)).name("stem");
  network->add(nn::GroupNorm<float>(2));
  network->add(nn::Silu<float>());
  network->add(nn::Add<float>(), {{"other", "stem"}});
  network->add(nn::Upsample<float>({1, 2, 2}));
  return network;
}

/// What it makes of z [1, 4, t, h, w], with a weight [6, 4, 1, 1, 1].
std::vector<double> plain_documented(std::vector<double> const& z, Index width, std::vector<double> const& weight,
                                     std::vector<double> const& bias) {
  Index const samples = static_cast<Index>(z.size()) / 4;
  std::vector<double> stem(6 * samples);
  double mean[2] = {};
  double square[2] = {};
  for (Index i = 0; i < 6 * samples; ++i) {
    stem[i] = bias[i / samples];
    for (Index c = 0; c < 4; ++c) stem[i] += weight[i / samples * 4 + c] * z[c * samples + i % samples];
    mean[i / (3 * samples)] += stem[i] / (3.0 * samples);
    square[i / (3 * samples)] += stem[i] * stem[i] / (3.0 * samples);
  }
  std::vector<double> y(4 * stem.size());
  for (Index to = 0; to < 24 * samples; ++to) {
    Index const i = to / (4 * width) * width + to % (2 * width) / 2;
    Index const group = i / (3 * samples);
    double const normal = (stem[i] - mean[group]) / std::sqrt(square[group] - mean[group] * mean[group] + 1e-6);
    y[to] = normal / (1 + std::exp(-normal)) + stem[i];
  }
  return y;
}

class Documented : public testing::Test {
 protected:
  Random random{50};
  Tensor<float, 5> weight{{6, 4, 1, 1, 1}, random.normal(24)};
  Tensor<float, 1> bias{{6}, random.normal(6)};
  std::shared_ptr<nn::Network<float>> network = documented_network(weight.view(), bias.view());
};

TEST_F(Documented, RunsOnTensorsUpToTheLargestInThePredictedMemory) {
  EXPECT_EQ(network->flops(), 2 * 24 * 128);
  Index const live = buffer_usage().live_bytes;
  network->prepare(Space());
  EXPECT_EQ(buffer_usage().live_bytes - live, network->memory_bytes());
  for (Shape const& shape : {Shape{1, 4, 2, 8, 8}, Shape{1, 4, 1, 3, 5}, Shape{1, 4, 2, 8, 8}}) {
    Tensor<float, 5> const z(shape, random.normal(volume(shape)));
    Tensor<float, 5> const y(network->output_shape(shape));
    Index const allocations = buffer_usage().allocations;
    network->run(Space(), z.view(), y.view());
    EXPECT_EQ(buffer_usage().allocations, allocations);
    EXPECT_TRUE(close(y.values(), plain_documented(z.values(), shape[4], weight.values(), bias.values()), 2e-5));
  }
}

TEST_F(Documented, TakesAnEmptyBatch) {
  network->prepare(Space());
  Tensor<float, 5> const z({0, 4, 2, 8, 8});
  EXPECT_EQ(network->output_shape(shape_of(z.view())), (Shape{0, 6, 2, 16, 16}));
  EXPECT_EQ(refusal([&] { network->run(Space(), z.view(), Tensor<float, 5>({0, 6, 2, 16, 16}).view()); }), "no error");
}

TEST_F(Documented, DecodesTiles) {
  Tensor<float, 5> const z({1, 4, 2, 19, 8}, random.normal(4 * 2 * 19 * 8));
  TiledDecodeOptions options;
  options.tile = {2, 8, 8};
  options.spatial_upsample = 2;
  options.output_type = Element::float32;
  options.replicate = true;
  TiledDecode<float> plan(world(), shape_of(z.view()), options, network);
  Tensor<float, 5> const video(plan.video_shape());
  plan.run(Space(), z.view(), video.view());
  for (Range const rows : {Range{0, 8}, Range{8, 16}, Range{16, 19}}) {
    auto const tile = slice(z.values(), {1, 4, 2, 19, 8}, {{0, 1}, {0, 4}, {0, 2}, rows, {0, 8}});
    Box const box{{0, 1}, {0, 6}, {0, 2}, {2 * rows.begin, 2 * rows.end}, {0, 16}};
    EXPECT_TRUE(close(slice(video.values(), {1, 6, 2, 38, 16}, box),
                      plain_documented(tile, 8, weight.values(), bias.values()), 2e-5));
  }
}

TEST_F(Documented, RefusesViewsThatDoNotFit) {
  auto const refused = [&](Shape const& z, Shape const& y) {
    return refusal([&] { network->run(Space(), Tensor<float, 5>(z).view(), Tensor<float, 5>(y).view()); });
  };
  EXPECT_THAT(refused({1, 4, 1, 2, 2}, {1, 6, 1, 4, 4}), HasSubstr("before it is prepared"));
  network->prepare(Space());
  EXPECT_EQ(refused({1, 4, 1, 2, 2}, {1, 6, 1, 4, 4}), "no error");
  EXPECT_THAT(refused({1, 4, 1, 2, 2}, {1, 6, 1, 2, 2}), HasSubstr("[1, 6, 1, 4, 4] is needed"));
  EXPECT_THAT(refused({1, 4, 3, 2, 2}, {1, 6, 3, 4, 4}), HasSubstr("up to [1, 4, 2, 8, 8]"));
  EXPECT_THAT(refused({1, 3, 1, 2, 2}, {1, 6, 1, 4, 4}), HasSubstr("in a tile of [1, 3, 1, 2, 2]"));
  network->add(Relu());
  EXPECT_THAT(refused({1, 4, 1, 2, 2}, {1, 6, 1, 4, 4}), HasSubstr("before it is prepared"));
}

std::vector<double> result_of(nn::Network<float>& network, Tensor<float, 5> const& x) {
  Tensor<float, 5> const y(network.output_shape(shape_of(x.view())));
  network.prepare(Space());
  network.run(Space(), x.view(), y.view());
  return y.values();
}

TEST(Network, TakesAUsersLayerAndKeepsAValueThatIsReadLater) {
  Tensor<float, 5> const x({1, 1, 1, 1, 3}, {-2, 0, 3});
  nn::Network<float> network({1, 1, 1, 1, 3});
  EXPECT_EQ(result_of(network, x), x.values());
  network.add(Relu()).add(nn::Add<float>(), {{"other", "z"}});
  EXPECT_EQ(result_of(network, x), (std::vector<double>{-2, 0, 6}));
}

/// A Relu that counts its runs, and takes in any Relu after it.
class Greedy : public Relu {
 public:
  explicit Greedy(int& runs) : runs_(&runs) {}

  std::unique_ptr<Layer> fused_with(Layer const& next) const override {
    return dynamic_cast<Relu const*>(&next) != nullptr ? std::make_unique<Greedy>(*this) : nullptr;
  }
  void run(Space const& space, nn::Inputs<float> const& x, Out<float, 5> const& y, Workspace workspace) const override {
    ++*runs_;
    Relu::run(space, x, y, workspace);
  }

 private:
  int* runs_;
};

TEST(Network, FusesLayersUnlessTheValueBetweenThemIsReadAgain) {
  Tensor<float, 5> const x({1, 1, 1, 1, 3}, {-2, 0, 3});
  int runs = 0;
  nn::Network<float> network({1, 1, 1, 1, 3});
  network.add(Greedy(runs)).name("first").add(Greedy(runs)).add(Greedy(runs));
  EXPECT_EQ(result_of(network, x), (std::vector<double>{0, 0, 3}));
  EXPECT_EQ(runs, 1);
  network.add(nn::Add<float>(), {{"other", "first"}});
  EXPECT_EQ(result_of(network, x), (std::vector<double>{0, 0, 6}));
  EXPECT_EQ(runs, 1 + 2);
}

TEST(Network, AGroupNormTakesInOneSilu) {
  EXPECT_EQ(nn::GroupNorm<float>(1).fused_with(Relu()), nullptr);
  auto const both = nn::GroupNorm<float>(1).fused_with(nn::Silu<float>());
  EXPECT_TRUE(both != nullptr && both->fused_with(nn::Silu<float>()) == nullptr);
}

TEST(Network, ALongChainNeedsTwoBuffers) {
  Shape const shape{1, 4, 20, 30, 50};
  nn::Network<float> network(shape);
  double const buffer = sizeof(float) * static_cast<double>(volume(shape));
  for (int i = 0; i < 10; ++i) network.add(nn::GroupNorm<float>(2)).add(nn::Silu<float>());
  EXPECT_NEAR(network.memory_bytes(), buffer, buffer / 100);
  for (int i = 0; i < 10; ++i) network.add(nn::Upsample<float>({1, 1, 1})).add(nn::GroupNorm<float>(2));
  EXPECT_NEAR(network.memory_bytes(), 2 * buffer, buffer / 100);
}

TEST(Network, RefusesABadLayerAndStaysAsItWas) {
  nn::Network<float> network({1, 4, 1, 2, 2});
  Tensor<float, 1> const three({3});
  auto const refused = [&](auto layer, nn::Names const& inputs = {}) {
    return refusal([&] { network.add(std::move(layer), inputs); });
  };
  EXPECT_THAT(refused(nn::GroupNorm<float>(0)), HasSubstr("layer[0].groups = 0"));
  EXPECT_THAT(refused(nn::GroupNorm<float>(2, -1)), HasSubstr("layer[0].eps = -1"));
  EXPECT_THAT(refused(nn::GroupNorm<float>(2, 0, three.view())), HasSubstr("layer[0].weight has 3 values"));
  EXPECT_THAT(refused(nn::Upsample<float>({1, 0, 1})), HasSubstr("layer[0].factor = 0"));
  EXPECT_THAT(refused(Relu(), {{"other", "z"}}), HasSubstr("layer[0].other is not an input"));
  EXPECT_THAT(refused(Relu(), {{"input", "stem"}}), HasSubstr("names no earlier layer"));
  EXPECT_EQ(network.output_shape({1, 4, 1, 2, 2}), (Shape{1, 4, 1, 2, 2}));
  EXPECT_THAT(refusal([] { nn::Network<float>({4, 2, 2}); }), HasSubstr("five sides"));
}

}  // namespace
}  // namespace shardops::test
