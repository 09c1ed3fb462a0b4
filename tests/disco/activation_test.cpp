#include <cmath>

#include "disco/layer.hpp"

namespace shardops::test {
namespace {

void expect_activated(Layer const& layer, Placement const& placement, Activation activation, Index workspace_bytes) {
  auto const want = slice(plainly_activated(plain_result(layer), activation), layer.y_shape(), placement.y_box());
  for (DiscoConvOptions path : every_kernel(placement)) {
    path.activation = activation;
    path.workspace_bytes = workspace_bytes;
    Outcome got = run_layer<double>(layer, placement, path);
    // The error is that of the sums, beside which a rank's few activated values may be tiny.
    std::vector<double> all = want;
    all.push_back(1);
    got.y.push_back(1);
    EXPECT_TRUE(close(got.y, all, tolerance<double>)) << got.algorithm;
  }
}

TEST(DiscoActivation, ComesOnceAfterTheLastChannelInEveryKernel) {
  for (int seed = 0; seed < 9; ++seed) {
    SCOPED_TRACE(seed);
    Random random(600 + seed);
    Layer layer = random_layer(random, random_geometry(random));
    if (seed > 0) layer.psi = random_psi(random, layer.geometry);
    layer.bias = random.normal(layer.geometry.outputs);
    layer.x[0] = NAN;
    Placement const placement(layer.geometry, random);
    expect_activated(layer, placement, static_cast<Activation>(1 + seed / 3), seed % 3 == 0 ? 1 : Index{1} << 20);
  }
}

TEST(DiscoActivation, FollowsAGemmAndTheCarries) {
  Random random(1);
  for (auto const& [channels, outputs, workspace_bytes] :
       {std::array<Index, 3>{25, 25, 1 << 20}, {25, 25, 1}, {150, 2, 1 << 20}, {300, 2, 1}}) {
    SCOPED_TRACE(channels);
    Layer layer = random_layer(random, {2, channels, outputs, 1, 2, 3, 6, 3, 6, false});
    for (Index t = 0; t < 3; ++t) layer.psi.push_back({t % 2, t, 5 * t, 0.2});
    expect_activated(layer, Placement(layer.geometry, 1), Activation::silu, workspace_bytes);
  }
}

TEST(DiscoActivation, ReachesAnOutputThatBypassesTheCache) {
  if (!runs_on_host() || world().size() > 1) GTEST_SKIP();
  Random random(2);
  Layer layer = random_layer(random, {1, 1, 12, 1, 1, 300, 301, 300, 301, false});
  layer.psi = random_psi(random, layer.geometry);
  layer.bias = random.normal(12);
  DiscoConvOptions options;
  options.activation = Activation::gelu;
  EXPECT_TRUE(close(run_layer<float>(layer, Placement(layer.geometry, 1), options).y,
                    plainly_activated(plain_result(layer), Activation::gelu), tolerance<float>));
}

}  // namespace
}  // namespace shardops::test
