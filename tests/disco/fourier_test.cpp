// The kernels that take wide arcs through Fourier space.

#include <gmock/gmock.h>

#include <cmath>

#include <set>
#include "disco/layer.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/ops/disco/plan/lanes.hpp"
#include "shardops/ops/disco/plan/model.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::test {
namespace {

using disco::Geometry;

std::vector<char const*> fourier_kernels() {
  std::vector<char const*> names{"device_fourier_filters_first", "device_fourier_weights_first"};
  if (runs_on_host()) names.push_back("host_fourier");
  return names;
}

DiscoConvOptions forcing(char const* name) {
  DiscoConvOptions options;
  options.kernel_name = name;
  return options;
}

/// The first output row has one tap, so it is direct. Each of the others has two arcs of `points`.
Layer wide_layer(Random& random, Geometry const& g, Index points) {
  Layer layer = random_layer(random, g);
  Index const width = g.fine_width();
  layer.psi.push_back({0, 0, 1, 0.5});
  for (Index t = 1; t < g.out_height; ++t) {
    for (Index const h : {t - 1, t}) {
      for (Index i = 0; i < g.filters * points; ++i) {
        Index const w = disco::floor_mod(i % points - points / 3, width);
        layer.psi.push_back({i / points, g.transpose ? h : t, (g.transpose ? t : h) * width + w, random.real(-1, 1)});
      }
    }
  }
  EXPECT_EQ(disco::fourier_saving(g, 1, 1), 0);
  EXPECT_GT(disco::fourier_saving(g, disco::real(2 * g.filters * points), 2), 0) << width;
  return layer;
}

void expect_wide_on_hosts(Geometry const& g, Index points) {
  EXPECT_GT(disco::host_fourier_saving(g, {1, false, false}, disco::real(2 * g.filters * points), 2), 0) << g.width;
}

TEST(DiscoFourier, AnyWidthAndStrideMatchesThePlainSums) {
  Random random(1);
  // Each radix, first and later; odd widths; and prime factors that have no butterfly.
  for (auto const& [width, out_width] : {std::pair{64, 64},
                                         {45, 45},
                                         {98, 98},
                                         {143, 143},
                                         {134, 134},
                                         {100, 50},
                                         {108, 36},
                                         {90, 45},
                                         {25, 75},
                                         {48, 96},
                                         {360, 360},
                                         {450, 225}}) {
    SCOPED_TRACE(width);
    Index const filters = width < 140 ? 10 : width < 400 ? 5 : 3;
    Geometry const g{1, 15, 3, 1, filters, 3, width, 3, out_width, out_width > width};
    expect_wide_on_hosts(g, lesser<Index>(g.fine_width(), 100));
    Layer const layer = wide_layer(random, g, lesser<Index>(g.fine_width(), 100));
    Placement const placement(g, 1);
    std::vector<double> const want = slice(plain_result(layer), layer.y_shape(), placement.y_box());
    for (char const* const name : fourier_kernels()) {
      EXPECT_TRUE(close(run_layer<float>(layer, placement, forcing(name)).y, want, 2e-6)) << name;
      EXPECT_TRUE(close(run_layer<double>(layer, placement, forcing(name)).y, want, 1e-13)) << name;
    }
  }
}

TEST(DiscoFourier, WildValuesStayInsideTheirDisks) {
  Random random(2);
  Geometry const g{2, 32, 2, 2, 4, 4, 120, 4, 120, false};
  expect_wide_on_hosts(g, 30);
  Layer const clean = wide_layer(random, g, 30);
  Placement const placement(g, 1);
  std::vector<double> const want = slice(plain_result(clean), clean.y_shape(), placement.y_box());
  // One value, or a mask over half a circle.
  for (auto const& [value, count] : {std::pair{1e5, 1},
                                     {-1e30, 1},
                                     {0x1p127, 1},
                                     {double{INFINITY}, 1},
                                     {double{NAN}, 1},
                                     {-9999.0, 60},
                                     {1e20, 60}}) {
    SCOPED_TRACE(value);
    Layer layer = clean;
    auto const first = layer.x.begin() + (5 * g.height + 2) * g.width + 7;
    std::fill_n(first, count, NAN);
    std::vector<double> const reached = slice(plain_result(layer), layer.y_shape(), placement.y_box());
    std::fill_n(first, count, value);
    for (char const* const name : fourier_kernels()) {
      std::vector<double> got = run_layer<float>(layer, placement, forcing(name)).y;
      for (std::size_t i = 0; i < got.size(); ++i) {
        if (std::isnan(reached[i]) && (std::isfinite(value) || !std::isfinite(got[i]))) got[i] = reached[i];
      }
      std::vector<double> expected = want;
      for (std::size_t i = 0; i < got.size(); ++i) expected[i] = std::isnan(reached[i]) ? reached[i] : want[i];
      EXPECT_TRUE(close(got, expected, 2e-6)) << name;
    }
  }
}

TEST(DiscoFourier, AnImpulseLeavesZerosOutsideItsDisk) {
  Random random(3);
  Layer layer = wide_layer(random, {1, 16, 1, 1, 8, 3, 96, 3, 96, false}, 30);
  expect_wide_on_hosts(layer.geometry, 30);
  layer.bias.clear();
  std::fill(layer.x.begin(), layer.x.end(), 0);
  layer.x[100] = 1;
  Placement const placement(layer.geometry, 1);
  std::vector<double> const want = slice(plain_result(layer), layer.y_shape(), placement.y_box());
  for (char const* const name : fourier_kernels()) {
    std::vector<double> const got = run_layer<float>(layer, placement, forcing(name)).y;
    EXPECT_EQ(std::count(got.begin(), got.end(), 0), std::count(want.begin(), want.end(), 0)) << name;
  }
}

TEST(DiscoFourier, ThickGroupsBandsAndRoundedProductsKeepTheirBounds) {
  Random random(4);
  Layer const layer = wide_layer(random, {2, 6, 26, 1, 9, 4, 40, 4, 40, false}, 30);
  Placement const placement(layer.geometry, 1);
  std::vector<double> const want = slice(plain_result(layer), layer.y_shape(), placement.y_box());
  for (DiscoConvOptions path : every_kernel(placement)) {
    SCOPED_TRACE(std::string(path.kernel_name));
    EXPECT_TRUE(close(run_layer<bfloat16>(layer, placement, path).y, want, 1e-2));
    path.tf32 = true;
    EXPECT_TRUE(close(run_layer<float>(layer, placement, path).y, want, runs_on_host() ? tolerance<float> : 5e-3));
    path.tf32 = false;
    path.workspace_bytes = 20'000;
    EXPECT_TRUE(close(run_layer<float>(layer, placement, path).y, want, tolerance<float>));
  }
}

template <class T>
void expect_both_passes_on_hosts(int seed, std::set<bool>& across_slabs) {
  SCOPED_TRACE(seed);
  Random random(seed);
  // Lanes of channels, lanes of slabs, and several units to a block; none fills its last vector.
  auto const [batch, groups, channels, outputs] =
      std::array<std::array<Index, 4>, 4>{{{1, 1, 30, 15}, {1, 15, 1, 2}, {3, 5, 2, 1}, {1, 3, 15, 7}}}[seed % 4];
  auto const [width, out_width] =
      std::array<std::array<Index, 2>, 5>{{{60, 60}, {45, 45}, {96, 48}, {40, 80}, {90, 30}}}[seed % 5];
  DiscoFilter filter = wide_harmonic(0.7);
  if (seed % 3 == 0) filter.basis = DiscoBasis::piecewise_linear, filter.kernel_shape = {3, 3};
  Layer layer = random_layer(
      random, {batch, groups * channels, groups * outputs, groups, 0, 7, width, 6, out_width, out_width > width},
      filter);
  for (double& value : layer.weight) value /= 16;
  Geometry const& g = layer.geometry;
  ASSERT_GT(disco::Sparsity(g, filter).summary().wide.host.arcs, 0);
  across_slabs.insert(disco::Lanes(g, {{0, g.slabs()}, {0, channels}}, sizeof(Real<T>)).across_slabs);
  DiscoConvOptions options = forcing("host_fourier");
  options.algorithm = random.chance(0.5) ? DiscoAlgorithm::filters_first : DiscoAlgorithm::automatic;
  options.activation = random_activation<T>(random);
  Placement const placement(g, 1);
  EXPECT_TRUE(
      close(run_layer<T>(layer, placement, options).y,
            slice(plainly_activated(plain_result(layer), options.activation), layer.y_shape(), placement.y_box()),
            tolerance<Real<T>>));
  Wanted wanted = all_gradients(layer, random);
  wanted.x = random.chance(0.7);
  expect_plain_gradients<T>(layer, placement, options, wanted);
}

TEST(DiscoFourier, BothPassesMatchOnHostsWhateverFillsTheLanes) {
  if (!runs_on_host()) GTEST_SKIP();
  std::set<bool> across_slabs;
  for (int seed = 0; seed < 10; ++seed) expect_both_passes_on_hosts<float>(seed, across_slabs);
  for (int seed = 10; seed < 14; ++seed) expect_both_passes_on_hosts<double>(seed, across_slabs);
  for (int seed = 14; seed < 16; ++seed) expect_both_passes_on_hosts<bfloat16>(seed, across_slabs);
  EXPECT_EQ(across_slabs.size(), simd::vector_bytes() > 4 ? 2 : 1);
}

TEST(DiscoFourier, OnHostsNarrowRowsInTilesMatchAndKeepWildValuesInTheirDisks) {
  if (!runs_on_host()) GTEST_SKIP();
  Random random(6);
  // No tile divides the first width.
  for (Index const width : {250, 240}) {
    Layer layer = random_layer(random, {2, 15, 47, 1, 11, 5, width, 5, width, width == 240});
    // Each row has two or three arcs, which reach one column or two. The last is wide, so that the gradients get this
    // kernel too.
    for (Index t = 0; t < 5; ++t) {
      for (Index h = greater<Index>(t - 1, 0); h < lesser<Index>(t + 2, 5); ++h) {
        for (Index i = 0, reach = t < 4 ? 1 + t / 2 : 40; i < 11 * (2 * reach + 1); ++i) {
          Index const w = disco::floor_mod(i / 11 - reach, width);
          layer.psi.push_back({i % 11, width == 240 ? h : t, (width == 240 ? t : h) * width + w, random.real(-1, 1)});
        }
      }
    }
    Geometry const& g = layer.geometry;
    disco::Lanes const lanes(g, {{0, g.slabs()}, {0, g.channels}}, sizeof(float));
    EXPECT_EQ(disco::host_tile_saving(g, {1, false, false}, lanes, 11 * 15, 3, 2) >
                  disco::host_fourier_saving(g, {1, false, false}, 11 * 15, 3),
              lanes.count > 1);
    Placement const placement(g, 1);
    Wanted const wanted = all_gradients(layer, random);
    if (width == 240) {
      expect_plain_gradients<double>(layer, placement, forcing("host_fourier"), wanted);
      continue;
    }
    EXPECT_THAT(expect_plain_gradients<float>(layer, placement, forcing("host_fourier"), wanted),
                testing::HasSubstr("weight's gradient host_fourier"));
    layer.x[2 * width + 20] = NAN;
    std::vector<double> const want = slice(plain_result(layer), layer.y_shape(), placement.y_box());
    layer.x[2 * width + 20] = 1e6;
    std::vector<double> got = run_layer<float>(layer, placement, forcing("host_fourier")).y;
    for (std::size_t i = 0; i < got.size(); ++i) got[i] = std::isnan(want[i]) ? want[i] : got[i];
    EXPECT_TRUE(close(got, want, 5e-6));
  }
}

TEST(DiscoFourier, OnHostsTheGradientsOfWildRowsAreSummedDirectly) {
  if (!runs_on_host()) GTEST_SKIP();
  Random random(5);
  Layer layer = random_layer(random, {1, 16, 16, 1, 0, 8, 96, 8, 96, false}, wide_harmonic(0.6));
  Wanted wanted = all_gradients(layer, random);
  std::fill_n(layer.x.begin() + 2 * 96, 90, 0);
  std::fill_n(wanted.grad_y.begin() + 6 * 96, 90, 0);
  EXPECT_THAT(expect_plain_gradients<float>(layer, Placement(layer.geometry, 1), {}, wanted),
              testing::HasSubstr("x's gradient host_fourier, with the weight's"));
}

TEST(DiscoFourier, ItIsChosenForWideFiltersAndThenRanksKeepWholeCircles) {
  DiscoFilter filter;
  filter.kernel_shape = {3, 3};
  filter.basis = DiscoBasis::harmonic;
  filter.theta_cutoff = 0.028;
  DiscoConvOptions options;
  options.kernel = Kernel::team;
  auto const chosen = [&](disco::Sparsity const& sparsity, int azimuth_ranks) -> std::string {
    disco::Problem const problem{sparsity.geometry(), sparsity.summary(), 1, azimuth_ranks, Element::float32, options};
    return disco::kernels().choose(problem).name;
  };
  disco::Sparsity const hidden({1, 64, 64, 1, 9, 721, 1440, 721, 1440, false}, filter);
  EXPECT_EQ(chosen(hidden, 1), "device_filters_first") << "the spectra of psi do not fit the default workspace";
  options.workspace_bytes = Index{4} << 30;
  EXPECT_EQ(chosen(hidden, 1), "device_fourier_filters_first");
  EXPECT_EQ(chosen(hidden, 2), "device_filters_first");
  EXPECT_EQ(chosen({{1, 24, 2, 2, 9, 721, 1440, 721, 1440, false}, filter}, 1), "device_fourier_weights_first");
  EXPECT_EQ(chosen({{32, 8, 8, 1, 3, 128, 256, 128, 256, false}, 1536}, 1), "device_filters_first");
  EXPECT_LT(disco::choose_polar_ranks(hidden, 16), 16);
  EXPECT_EQ(disco::choose_polar_ranks(hidden, 16, Element::float32, options), 16);
}

}  // namespace
}  // namespace shardops::test
