#include <gmock/gmock.h>

#include <set>

#include "disco/layer.hpp"
#include "shardops/ops/disco/plan/model.hpp"

namespace shardops::test {
namespace {

template <class T>
std::string expect_random_gradients(int seed) {
  SCOPED_TRACE(seed);
  Random random(seed);
  disco::Geometry const geometry = random_geometry(random);
  Layer layer = seed % 2 == 0 ? random_layer(random, geometry, random_filter(random)) : random_layer(random, geometry);
  if (!layer.filter) layer.psi = random_psi(random, geometry);
  for (double& value : layer.weight) value /= 16;
  DiscoConvOptions options;
  options.kernel = kernels()[seed / 2 % kernels().size()];
  options.algorithm = static_cast<DiscoAlgorithm>(random.integer(0, 2));
  options.activation = random_activation<T>(random);
  if (random.chance(0.4)) options.workspace_bytes = Index{1} << random.integer(8, 17);
  Wanted wanted = all_gradients(layer, random);
  for (bool* const each : {&wanted.x, &wanted.weight, &wanted.bias, &wanted.y}) *each = random.chance(0.8);
  return expect_plain_gradients<T>(layer, Placement(layer.geometry, random), options, wanted);
}

TEST(DiscoBackward, RandomLayersMatchThePlainSums) {
  std::set<std::string> algorithms;
  for (int seed = 1000; seed < 1048; ++seed) algorithms.insert(expect_random_gradients<float>(seed));
  for (int seed = 1100; seed < 1120; ++seed) expect_random_gradients<double>(seed);
  for (int seed = 1200; seed < 1212; ++seed) expect_random_gradients<bfloat16>(seed);
  for (char const* const way : {"filters_first, with the weight's", "weights_first; weight's gradient"}) {
    EXPECT_THAT(algorithms, testing::Contains(testing::HasSubstr(way)));
  }
}

TEST(DiscoBackward, FiltersWideEnoughForFourierSpaceMatchToo) {
  Random random(21);
  Layer const layer = random_layer(random, {1, 2, 3, 1, 0, 12, 192, 10, 96, false}, wide_harmonic(1));
  DiscoConvOptions options;
  options.kernel = Kernel::team;
  options.algorithm = DiscoAlgorithm::weights_first;
  EXPECT_THAT(expect_plain_gradients<float>(layer, Placement(layer.geometry, 1), options, all_gradients(layer, random)),
              testing::HasSubstr("x's gradient device_fourier"));
}

TEST(DiscoBackward, TheGradientsAreAdjoints) {
  for (int seed = 1300; seed < 1316; ++seed) {
    Random random(seed);
    disco::Geometry const geometry = random_geometry(random);
    Layer layer = random_layer(random, geometry, random_filter(random));
    layer.bias.clear();
    Placement const placement(layer.geometry, random);
    Wanted wanted = all_gradients(layer, random);
    wanted.sum_over_ranks = false;
    Outcome const got = run_backward<double>(layer, placement, {}, wanted);
    double const product = world_dot(slice(wanted.grad_y, layer.y_shape(), placement.y_box()), got.y);
    double const bound = 1e-10 * std::sqrt(world_dot(got.y, got.y));
    EXPECT_NEAR(world_dot(slice(layer.x, layer.x_shape(), placement.x_box()), got.gradients.x), product, bound) << seed;
    EXPECT_NEAR(world_dot(layer.weight, got.gradients.weight), product, bound) << seed;
  }
}

TEST(DiscoBackward, ALongSumOfLikeTermsIsAccurateAndRepeats) {
  Random random(22);
  Layer layer = random_layer(random, {2, 3, 3, 1, 1, 200, 400, 200, 400, false});
  for (Index row = 0; row < 200; ++row) layer.psi.push_back({0, row, row * 400, 0.1});
  std::fill(layer.x.begin(), layer.x.end(), 1);
  Wanted const wanted{std::vector<double>(layer.x.size(), 0.7F)};
  Placement const placement(layer.geometry, 1);
  for (Kernel const kernel : kernels()) {
    DiscoConvOptions options;
    options.kernel = kernel;
    expect_plain_gradients<float>(layer, placement, options, wanted);
    EXPECT_EQ(run_backward<float>(layer, placement, options, wanted).gradients.weight,
              run_backward<float>(layer, placement, options, wanted).gradients.weight);
  }
}

TEST(DiscoBackward, AnEmptyBatchHasGradientsOfZero) {
  Random random(23);
  Layer const layer = random_layer(random, {0, 2, 3, 1, 0, 9, 16, 9, 16, false}, wide_harmonic(0.5));
  Outcome const got = run_backward<float>(layer, Placement(layer.geometry, random), {}, {});
  EXPECT_THAT(got.gradients.weight, testing::AllOf(testing::SizeIs(54), testing::Each(0)));
  EXPECT_THAT(got.gradients.bias, testing::ElementsAre(0, 0, 0));
}

TEST(DiscoBackward, TrafficAndMemoryAreAsPredicted) {
  Random random(24);
  for (int azimuth = 1; azimuth <= world().size(); ++azimuth) {
    if (world().size() % azimuth != 0) continue;
    bool const transpose = azimuth == 2;
    Layer const layer = random_layer(
        random, {2, 8, 4, 1, 0, 25, transpose ? 24 : 48, 25, azimuth > 2 ? 24 : 48, transpose}, wide_harmonic(0.35));
    Placement const placement(layer.geometry, azimuth);
    Wanted wanted = all_gradients(layer, random);
    wanted.sum_over_ranks = false;
    for (Kernel const kernel : kernels()) {
      DiscoConvOptions options;
      options.kernel = kernel;
      options.gradients = true;
      options.activation = Activation::gelu;
      Cost const cost =
          disco::Prediction({layer.geometry, *layer.filter}, placement.polar.size(), azimuth, Element::float32, options)
              .cost(placement.polar.rank(), placement.azimuth.rank());
      Outcome const got = run_backward<float>(layer, placement, options, wanted);
      EXPECT_EQ(cost.sent_bytes, got.sent_bytes) << got.algorithm;
      EXPECT_NEAR(cost.workspace_bytes / static_cast<double>(got.workspace_bytes), 1, 0.25) << got.algorithm;
      std::array<Index, 2> sent{got.sent_bytes, run_layer<float>(layer, placement).sent_bytes};
      world().sum(sent.data(), 2);
      EXPECT_EQ(sent[0], 2 * sent[1]);
    }
  }
}

}  // namespace
}  // namespace shardops::test
