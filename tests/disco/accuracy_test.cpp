// Sums of equal terms, whose rounding errors all lean one way. The exact result is their number times the term.

#include <cmath>

#include "disco/layer.hpp"

namespace shardops::test {
namespace {

using disco::Geometry;

/// More ranks would only repeat the same long sums.
class DiscoSums : public testing::Test {
  void SetUp() override {
    if (world().size() > 2) GTEST_SKIP();
  }
};

/// With x = 1, all weights the same, and every filter having one value at `taps` points of the first output row.
void expect_exact_sum(Geometry const& g, Index taps, Index workspace_bytes = DiscoConvOptions().workspace_bytes) {
  double const weight = 0.1F;
  double const value = 0.7F;
  Layer layer{g, std::nullopt, {}, {}, std::vector<double>(g.weights(), weight), {}};
  layer.x.assign(volume(layer.x_shape()), 1);
  Index const width = g.fine_width();
  for (Index k = 0; k < g.filters; ++k) {
    for (Index tap = 0; tap < taps; ++tap) {
      layer.psi.push_back({k, g.transpose ? tap / width : 0, g.transpose ? tap % width : tap, value});
    }
  }
  double const sum = disco::real(g.group_channels() * g.filters * taps / g.out_step()) * weight * value;
  // Longitudes are split where that leaves the ranks some.
  Placement const placement(g, g.period() > 4 ? world().size() : 1);
  for (DiscoConvOptions path : every_kernel(placement)) {
    // A host takes too long over so much work in the device kernels.
    if (runs_on_host() && taps * g.period() > 10'000'000 && std::string(path.kernel_name).rfind("device_", 0) == 0)
      continue;
    path.workspace_bytes = workspace_bytes;
    Outcome const got = run_layer<float>(layer, placement, path);
    EXPECT_TRUE(close(got.y, std::vector<double>(got.y.size(), sum), tolerance<float>)) << got.algorithm;
  }
}

TEST_F(DiscoSums, ManyChannels) {
  expect_exact_sum({1, 50'000, 1, 1, 1, 1, 2, 1, 2, false}, 1);
  expect_exact_sum({1, 1'000'000, 1, 1, 1, 1, 1, 1, 1, false}, 1);
  expect_exact_sum({1, 20'000, 16, 1, 2, 1, 1, 1, 2, true}, 2);
}

TEST_F(DiscoSums, ChannelsThatGoOneAtATime) {
  expect_exact_sum({2, 4'000, 2, 1, 1, 1, 2, 1, 2, false}, 2, 1);
  expect_exact_sum({1, 8'000, 2, 2, 1, 1, 1, 1, 3, true}, 3, 1);
}

TEST_F(DiscoSums, ManyFilters) {
  expect_exact_sum({1, 1, 1, 1, 20'000, 1, 2, 1, 2, false}, 1);
  expect_exact_sum({1, 5'000, 1, 1, 60, 1, 1, 1, 1, false}, 1);
}

TEST_F(DiscoSums, ManyTaps) {
  expect_exact_sum({1, 1, 1, 1, 1, 500, 2'000, 1, 1, false}, 1'000'000);
  expect_exact_sum({1, 1, 1, 1, 1, 2'500, 8, 1, 16, true}, 40'000);
}

TEST_F(DiscoSums, ManyLongitudes) { expect_exact_sum({1, 1, 1, 1, 1, 1, 32'768, 1, 32'768, false}, 32'768); }

TEST_F(DiscoSums, UnequalTermsAndAnInfinitySurviveTheCarries) {
  Random random(1);
  for (Geometry const& g : {Geometry{2, 300, 2, 1, 2, 2, 3, 1, 6, true}, Geometry{2, 2, 1, 1, 2, 420, 20, 1, 20, false},
                            Geometry{2, 1, 1, 1, 2, 2, 400, 1, 400, false}}) {
    Layer layer = random_layer(random, g);
    for (Index k = 0; k < g.filters; ++k) {
      // Each filter has fewer taps than the last, so that their lines are carried at different times.
      for (Index tap = 0; tap < g.height * g.fine_width() - k * g.width; ++tap) {
        Index const h = g.transpose ? tap / g.fine_width() : 0;
        layer.psi.push_back({k, h, tap - h * g.fine_width(), random.real(0.5, 1)});
      }
    }
    for (double& weight : layer.weight) weight = std::abs(weight) + 1;
    layer.x[0] = INFINITY;
    std::vector<double> const want = plain_result(layer);
    Placement const placement(g, 1);
    for (DiscoConvOptions path : every_kernel(placement)) {
      path.workspace_bytes = 1;
      Outcome const got = run_layer<double>(layer, placement, path);
      EXPECT_TRUE(close(got.y, slice(want, layer.y_shape(), placement.y_box()), tolerance<double>)) << got.algorithm;
    }
  }
}

}  // namespace
}  // namespace shardops::test
