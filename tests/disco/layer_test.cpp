#include "disco/layer.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "shardops/ops/disco/plan/model.hpp"

namespace shardops::test {
namespace {

using disco::Geometry;

template <class T>
std::string expect_plain(Layer const& layer, std::vector<double> const& want, Placement const& placement,
                         DiscoConvOptions const& path) {
  std::string const name = path.kernel_name;
  bool const rounds_again =
      std::is_same_v<T, bfloat16> && (name == "device_filters_first" || name == "device_fourier_filters_first");
  Outcome const got = run_layer<T>(layer, placement, path);
  // The bound is on the whole of y, and a rank's few values may be small by chance.
  std::vector<double> all_got = got.y;
  std::vector<double> all_want = slice(want, layer.y_shape(), placement.y_box());
  all_got.insert(all_got.end(), want.begin(), want.end());
  all_want.insert(all_want.end(), want.begin(), want.end());
  // A tap of 0 turns an infinity into a NaN, and kernels may add or drop such taps where another filter has one.
  for (auto* values : {&all_got, &all_want}) {
    std::replace_if(
        values->begin(), values->end(), [](double value) { return std::isinf(value); }, NAN);
  }
  EXPECT_TRUE(close(all_got, all_want, (rounds_again ? 1e-2 : tolerance<T>) / 2)) << got.algorithm;
  return got.algorithm;
}

/// Every kernel, with the types in turn, and now and then with so little memory that it takes many passes.
std::set<std::string> expect_plain_on_every_kernel(Layer const& layer, Random& random) {
  std::vector<double> const want = plain_result(layer);
  std::set<std::string> algorithms;
  Placement const placement(layer.geometry, random);
  for (DiscoConvOptions path : every_kernel(placement)) {
    if (random.chance(0.4)) path.workspace_bytes = Index{1} << random.integer(8, 17);
    auto const check = std::array{expect_plain<float>, expect_plain<double>, expect_plain<bfloat16>};
    algorithms.insert(check[random.integer(0, 2)](layer, want, placement, path));
  }
  return algorithms;
}

Geometry same_grids(Index channels, Index outputs, Index height, Index width) {
  return {1, channels, outputs, 1, 0, height, width, height, width, false};
}

DiscoFilter harmonic(double cutoff) {
  DiscoFilter filter;
  filter.kernel_shape = {3, 3};
  filter.basis = DiscoBasis::harmonic;
  filter.theta_cutoff = cutoff;
  return filter;
}

TEST(Disco, AGivenPsiMatchesThePlainSums) {
  std::set<std::string> algorithms;
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Layer layer = random_layer(random, random_geometry(random));
    layer.psi = random_psi(random, layer.geometry);
    algorithms.merge(expect_plain_on_every_kernel(layer, random));
  }
  // Whole circles, with groups thick enough for a GEMM and too thin.
  for (Index const channels : {2, 25}) {
    Random random(channels);
    Layer layer = random_layer(random, {1, channels, channels, 1, 3, 5, 40, 5, 40, false});
    layer.psi = random_psi(random, layer.geometry);
    Placement const placement(layer.geometry, 1);
    for (auto const& path : every_kernel(placement)) {
      algorithms.insert(expect_plain<float>(layer, plain_result(layer), placement, path));
    }
  }
  for (std::string const& name : disco::kernels().names()) {
    if (name == "host_fourier") continue;  // which has its own products, and its own tests
    EXPECT_THAT(algorithms, testing::Contains(testing::EndsWith("gemm; kernel " + name)));
    EXPECT_THAT(algorithms, testing::Contains(testing::EndsWith("thin; kernel " + name)));
  }
}

TEST(Disco, ABuiltPsiMatchesThePlainSums) {
  for (int seed = 100; seed < 125; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Geometry const geometry = random_geometry(random);
    expect_plain_on_every_kernel(random_layer(random, geometry, random_filter(random)), random);
  }
}

TEST(Disco, ANaNOrInfinityReachesItsStencilAlone) {
  for (int seed = 200; seed < 212; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Geometry geometry = same_grids(2, 2, 17, 36);
    geometry.transpose = seed % 4 == 3;
    if (seed % 4 >= 2) (geometry.transpose ? geometry.width : geometry.out_width) = 18;
    DiscoFilter filter = random_filter(random);
    filter.theta_cutoff = 0.45;
    Layer layer = random_layer(random, geometry, filter);
    if (seed % 3 == 0) {
      layer.filter.reset();
      layer.psi = random_psi(random, layer.geometry);
    }
    // Near a pole, on the seam and anywhere.
    layer.x[geometry.width + 5] = NAN;
    layer.x[9 * geometry.width] = NAN;
    layer.x[random.integer(0, static_cast<Index>(layer.x.size()) - 1)] = INFINITY;
    expect_plain_on_every_kernel(layer, random);
  }
}

TEST(Disco, ManyChannelsAndLongSumsStayAccurate) {
  Random random(1);
  expect_plain_on_every_kernel(random_layer(random, same_grids(150, 18, 2, 5), harmonic(1)), random);
  // Thousands of equal terms, whose rounding errors all lean one way.
  Layer layer = random_layer(random, {1, 1, 1, 1, 1, 40, 300, 1, 2, false});
  std::fill(layer.x.begin(), layer.x.end(), 1);
  for (Index point = 0; point < Index{40} * 300; ++point) layer.psi.push_back({0, 0, point, 0.1});
  Placement const placement(layer.geometry, 1);
  for (auto const& path : every_kernel(placement)) expect_plain<float>(layer, plain_result(layer), placement, path);
}

TEST(Disco, AnOutputTooLargeForTheCacheIsWrittenWhole) {
  if (!runs_on_host() || world().size() > 1) GTEST_SKIP();
  Random random(6);
  Layer layer = random_layer(random, {1, 1, 12, 1, 1, 300, 301, 300, 301, false});
  layer.psi = random_psi(random, layer.geometry);
  expect_plain<float>(layer, plain_result(layer), Placement(layer.geometry, 1), {});
}

TEST(Disco, AnEmptyBatchGivesAnEmptyOutput) {
  for (int seed = 500; seed < 504; ++seed) {
    Random random(seed);
    Geometry geometry = random_geometry(random);
    geometry.batch = 0;
    Layer layer = random_layer(random, geometry, random_filter(random));
    if (seed % 2 == 0) layer.filter.reset();
    Placement const placement(layer.geometry, random);
    for (auto const& path : every_kernel(placement)) {
      Outcome got;
      EXPECT_NO_THROW(got = run_layer<float>(layer, placement, path));
      EXPECT_EQ(got.sent_bytes, 0);
    }
  }
}

TEST(Disco, AShiftInLongitudeCommutes) {
  Random random(2);
  Geometry geometry = same_grids(2, 3, 13, 24);
  geometry.out_width = 12;
  Layer const layer = random_layer(random, geometry, harmonic(0.6));
  Layer shifted = layer;
  for (auto row = shifted.x.begin(); row != shifted.x.end(); row += 24) std::rotate(row, row + 10, row + 24);
  Placement const placement(layer.geometry, 1);
  for (auto const& path : every_kernel(placement)) {
    std::vector<double> want = run_layer<double>(layer, placement, path).y;
    for (auto row = want.begin(); row != want.end(); row += 12) std::rotate(row, row + 5, row + 12);
    EXPECT_TRUE(close(run_layer<double>(shifted, placement, path).y, want, 1e-13));
  }
}

TEST(Disco, NodalHatsKeepAConstant) {
  Random random(3);
  for (int grid = 0; grid < 5; ++grid) {
    DiscoFilter filter;
    filter.kernel_shape = {3, 4};
    filter.grid_in = filter.grid_out = static_cast<DiscoGrid>(grid);
    filter.theta_cutoff = 0.9;
    Layer layer = random_layer(random, same_grids(1, 5, 16, 32), filter);
    std::fill(layer.x.begin(), layer.x.end(), 2.5);
    layer.bias.clear();
    // Output o is filter o alone.
    for (std::size_t i = 0; i < layer.weight.size(); ++i) layer.weight[i] = i % 6 == 0 ? 1 : 0;
    std::vector<double> const y = run_layer<double>(layer, Placement(layer.geometry, random)).y;
    EXPECT_TRUE(close(y, std::vector<double>(y.size(), 2.5), 1e-13));
  }
}

TEST(Disco, TheCostModelMixesFirstWhereOutputsAreFew) {
  Random random(4);
  auto const algorithm = [&](Index channels, Index outputs) {
    Layer const layer = random_layer(random, same_grids(channels, outputs, 9, 16), harmonic(0.8));
    return run_layer<float>(layer, Placement(layer.geometry, 1)).algorithm;
  };
  EXPECT_THAT(algorithm(24, 1), testing::StartsWith("weights_first"));
  EXPECT_THAT(algorithm(1, 12), testing::StartsWith("filters_first"));
}

TEST(Disco, TheCostModelWrapsRoundWhereFewTapsReachFar) {
  if (!runs_on_host()) GTEST_SKIP();
  Random random(7);
  auto const algorithm = [&](Index taps, Index reach) {
    Layer layer = random_layer(random, {1, 2, 20, 1, 1, 10, 512, 10, 512, false});
    for (Index t = 0; t < 10; ++t) {
      for (Index i = 0; i < taps; ++i) layer.psi.push_back({0, t, i % 10 * 512 + reach - i / 10, 1});
    }
    return run_layer<float>(layer, Placement(layer.geometry, 1)).algorithm;
  };
  EXPECT_TRUE(ran(algorithm(10, 250), "host_circular"));
  EXPECT_TRUE(ran(algorithm(10, 1), "host_filters_first"));
  EXPECT_TRUE(ran(algorithm(2000, 250), "host_fourier"));
}

TEST(Disco, TheOptionsChooseTheOrderAndTheForm) {
  Random random(8);
  Layer const layer = random_layer(random, same_grids(3, 3, 9, 16), harmonic(0.8));
  DiscoConvOptions options;
  for (Kernel const form : kernels()) {
    options.kernel = form;
    std::string const word = form == Kernel::simd ? " simd" : " team";
    for (auto const& [order, name] : {std::pair{DiscoAlgorithm::filters_first, "filters_first"},
                                      std::pair{DiscoAlgorithm::weights_first, "weights_first"}}) {
      options.algorithm = order;
      EXPECT_THAT(run_layer<float>(layer, Placement(layer.geometry, 1), options).algorithm,
                  testing::StartsWith(name + word));
    }
  }
}

TEST(Disco, NewWeightsGiveWhatAFreshPlanGives) {
  for (int seed = 400; seed < 404; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Geometry const geometry = random_geometry(random);
    Layer layer = random_layer(random, geometry, random_filter(random));
    Layer first = random_layer(random, layer.geometry);
    // With a bias before, after, at both times and at neither.
    first.bias.assign(seed % 2 * geometry.outputs, 3);
    layer.bias = random.normal(seed / 2 % 2 * geometry.outputs);
    Placement const placement(layer.geometry, random);
    for (auto const& path : every_kernel(placement)) {
      auto const run = seed % 2 == 0 ? run_layer<float> : run_layer<bfloat16>;
      EXPECT_EQ(run(layer, placement, path, &first).y, run(layer, placement, path, nullptr).y);
    }
  }
}

TEST(Disco, TrafficAndMemoryAreAsPredicted) {
  Random random(5);
  for (int azimuth = 1; azimuth <= world().size(); ++azimuth) {
    if (world().size() % azimuth != 0) continue;
    Geometry geometry = same_grids(8, 4, 25, 48);
    geometry.transpose = azimuth == 2;
    if (azimuth > 1) (geometry.transpose ? geometry.width : geometry.out_width) = 24;
    Layer const layer = random_layer(random, geometry, harmonic(0.35));
    Placement const placement(layer.geometry, azimuth);
    for (auto const& path : every_kernel(placement)) {
      disco::Prediction const prediction({layer.geometry, *layer.filter}, placement.polar.size(), azimuth,
                                         Element::float32, path);
      Cost const cost = prediction.cost(placement.polar.rank(), placement.azimuth.rank());
      Outcome const got = run_layer<float>(layer, placement, path);
      EXPECT_EQ(cost.sent_bytes, got.sent_bytes) << got.algorithm;
      EXPECT_FALSE(cost.sent_is_bound);
      EXPECT_NEAR(cost.workspace_bytes / static_cast<double>(got.workspace_bytes), 1, 0.1) << got.algorithm;
    }
  }
}

TEST(Disco, TrafficIsPredictedForAnyFilterAndBoundedForAGivenPsi) {
  for (int seed = 300; seed < 315; ++seed) {
    Random random(seed);
    Geometry const geometry = random_geometry(random);
    Layer layer = random_layer(random, geometry, random_filter(random));
    Placement const placement(layer.geometry, world().size() % 2 == 0 ? 2 : seed % 2 == 0 ? 1 : world().size());
    auto const predicted = [&](disco::Sparsity const& sparsity) {
      return disco::Prediction(sparsity, placement.polar.size(), placement.azimuth.size(), Element::bfloat16, {})
          .cost(placement.polar.rank(), placement.azimuth.rank())
          .sent_bytes;
    };
    EXPECT_EQ(predicted({layer.geometry, *layer.filter}), run_layer<bfloat16>(layer, placement).sent_bytes) << seed;
    layer.filter.reset();
    EXPECT_GE(predicted({layer.geometry, static_cast<Index>(layer.psi.size())}),
              run_layer<bfloat16>(layer, placement).sent_bytes)
        << seed;
  }
}

}  // namespace
}  // namespace shardops::test
