#include <cmath>
#include <utility>

#include "disco/layer.hpp"
#include "shardops/ops/disco/plan/built_psi.hpp"
#include "shardops/ops/disco/plan/grid.hpp"
#include "shardops/ops/disco/plan/sample_split.hpp"

namespace shardops::disco {
namespace {

/// None of these communicates, so one rank is enough.
class DiscoGeometry : public testing::Test {
  void SetUp() override {
    if (test::world().rank() > 0) GTEST_SKIP();
  }
};

DiscoFilter filter_of(DiscoBasis basis, Shape const& kernel_shape) {
  DiscoFilter filter;
  filter.basis = basis;
  filter.kernel_shape = kernel_shape;
  return filter;
}

TEST_F(DiscoGeometry, GridsIntegratePolynomialsExactly) {
  for (Index const n : {2, 3, 4, 9, 32, 181}) {
    for (auto const& [grid, degree] :
         {std::pair{DiscoGrid::equiangular, n - 1}, std::pair{DiscoGrid::legendre_gauss, 2 * n - 1},
          std::pair{DiscoGrid::lobatto, 2 * n - 3}, std::pair{DiscoGrid::equiangular_trapezoidal, Index{1}},
          std::pair{DiscoGrid::cell_centred, n - 1}}) {
      std::vector<double> const theta = colatitudes(grid, n);
      std::vector<double> const weights = quadrature_weights(grid, theta, {0, n});
      EXPECT_TRUE(std::is_sorted(theta.begin(), theta.end()));
      std::vector<double> const degrees = latitudes(grid, theta);
      for (Index i = 0; i < n; ++i) EXPECT_NEAR(degrees[i], 90 - theta[i] * 180 / pi, 1e-11);
      // The Chebyshev polynomials, which unlike powers weigh all latitudes alike.
      for (Index d = 0; d <= degree; ++d) {
        double sum = 0;
        for (Index i = 0; i < n; ++i) sum += weights[i] * std::cos(static_cast<double>(d) * theta[i]);
        EXPECT_NEAR(sum, d % 2 == 1 ? 0 : 2 / static_cast<double>(1 - d * d), 1e-12) << n << " rows, degree " << d;
      }
    }
  }
}

TEST_F(DiscoGeometry, BasesHaveTheirSizes) {
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::piecewise_linear, {5})), 3);
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::piecewise_linear, {4, 3})), 6);
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::harmonic, {3})), 9);
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::morlet, {2, 3})), 6);
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::zernike, {4})), 10);
  // The zeros up to 8.65: three of J_0, and two each of J_1 and J_2, and one of J_3.
  EXPECT_EQ(filter_count(filter_of(DiscoBasis::fourier_bessel, {3})), 3 + 2 * 5);
}

TEST_F(DiscoGeometry, ZernikeAndBesselFunctionsAreOrthonormal) {
  for (auto const& filter : {filter_of(DiscoBasis::zernike, {6}), filter_of(DiscoBasis::fourier_bessel, {3, 4})}) {
    auto const basis = make_basis(filter, 1);
    Index const count = filter_count(filter);
    std::vector<double> const nodes = colatitudes(DiscoGrid::legendre_gauss, 24);
    std::vector<double> const weights = quadrature_weights(DiscoGrid::legendre_gauss, nodes, {0, 24});
    std::vector<double> gram(count * count);
    for (int point = 0; point < 24 * 16; ++point) {
      double const r = (1 + std::cos(nodes[point / 16])) / 2;
      std::vector<Basis::Value> values;
      basis->evaluate(r, pi * (point % 16) / 8, values);
      for (auto const& a : values) {
        for (auto const& b : values) gram[a.k * count + b.k] += a.value * b.value * r * weights[point / 16] * pi / 16;
      }
    }
    for (Index i = 0; i < count * count; ++i) EXPECT_NEAR(gram[i], i % (count + 1) == 0 ? 1 : 0, 1e-12);
  }
}

/// The points within the radius of output row t, by a search of the whole sphere.
Index count_points(Geometry const& geometry, Discs const& discs, Index t) {
  double const a = discs.theta_out()[t];
  Index count = 0;
  for (double const b : discs.theta_in()) {
    for (Index w = 0; w < geometry.fine_width(); ++w) {
      double const lambda = 2 * pi * static_cast<double>(w) / static_cast<double>(geometry.fine_width());
      double const cosine = std::cos(a) * std::cos(b) + std::sin(a) * std::sin(b) * std::cos(lambda);
      count += std::acos(clamped(cosine, -1.0, 1.0)) <= discs.radius() ? 1 : 0;
    }
  }
  return count;
}

TEST_F(DiscoGeometry, PsiHasEveryPointOfItsDiscsAndStaysWithinItsReach) {
  for (int seed = 0; seed < 60; ++seed) {
    test::Random random(seed);
    Geometry geometry = test::random_geometry(random);
    geometry.height *= 3;
    geometry.out_height *= 3;
    geometry.filters = 1;
    DiscoFilter filter = test::random_filter(random);
    filter.basis = DiscoBasis::zernike;
    filter.kernel_shape = {1};
    Discs const discs(geometry, filter);
    Range const band = random.parts(geometry.out_height, 3)[seed % 3];
    PsiBuilder const builder(geometry, filter, discs, band);
    Reach const reach = discs.reach(band);
    for (Index t = band.begin; t < band.end; ++t) {
      std::vector<Tap> const taps = builder.taps(t, {1});
      EXPECT_EQ(static_cast<Index>(taps.size()), count_points(geometry, discs, t)) << seed;
      EXPECT_TRUE(std::all_of(taps.begin(), taps.end(), [&](Tap const& tap) {
        return std::abs(geometry.in_offset(tap.w)) <= reach.of(tap.h);
      })) << seed;
    }
  }
}

TEST_F(DiscoGeometry, LargeLayersAreRefusedOnlyWhereTheirWorkIsOutOfProportion) {
  auto const refusal = [](Index rows, Index columns, int azimuth_ranks) {
    Sparsity const sparsity({64, 512, 512, 1, 25, rows, columns, rows, columns, false},
                            filter_of(DiscoBasis::harmonic, {5}));
    return test::refusal([&] { Prediction(sparsity, 1, azimuth_ranks, Element::float32, {}).cost(0, 0); });
  };
  EXPECT_EQ(refusal(32'768, 65'536, 1), "no error");
  EXPECT_NE(refusal(3, 1'048'576, 1), "no error");
  EXPECT_NE(refusal(3, 262'144, 1), "no error");
  EXPECT_EQ(refusal(3, 262'144, 256), "no error");
}

TEST_F(DiscoGeometry, AQuarterDegreeLayerSendsLittleAndShrinksWithRanks) {
  Geometry const geometry{1, 256, 256, 1, 9, 721, 1440, 721, 1440, false};
  DiscoFilter filter = filter_of(DiscoBasis::harmonic, {3, 3});
  filter.theta_cutoff = 0.02772;
  Sparsity const sparsity(geometry, filter);
  double const x_bytes = 4.0 * 256 * 721 * 1440;
  DiscoConvOptions options;
  for (Kernel const kernel : test::kernels()) {
    options.kernel = kernel;
    Prediction const bands(sparsity, 4, 1, Element::float32, options);
    for (int polar = 0; polar < 4; ++polar) EXPECT_LT(bands.cost(polar, 0).sent_bytes, 0.05 * x_bytes);
    double previous = 3 * x_bytes + 256e6;
    for (int const side : {1, 2, 8, 32}) {
      double const shard = x_bytes / (side * side);
      double const workspace = Prediction(sparsity, side, side, Element::float32, options).cost(0, 0).workspace_bytes;
      EXPECT_LT(workspace, shard + 256e6);
      EXPECT_LT(workspace + 2 * shard, previous);
      previous = workspace + 2 * shard;
    }
  }
  EXPECT_EQ(choose_polar_ranks(sparsity, 2), 2);
  EXPECT_LE(choose_polar_ranks(sparsity, 4096), 721);
}

Sparsity quarter_degree_fields(Index batch) {
  DiscoFilter filter = filter_of(DiscoBasis::harmonic, {3, 3});
  filter.theta_cutoff = 0.02772;
  return {{batch, 73, 73, 1, 9, 721, 1440, 721, 1440, false}, filter};
}

TEST_F(DiscoGeometry, SamplesAreSplitFirst) {
  auto const split = [](Index batch, int ranks, std::optional<std::array<Index, 2>> const& mesh = {}) {
    return SampleSplit(quarter_degree_fields(batch), ranks, mesh, Element::float32, {});
  };
  SampleSplit const year = split(1460, 512);
  for (int rank = 0; rank < 512; ++rank) EXPECT_EQ(year.cost(rank).sent_bytes, 0);
  EXPECT_EQ(split(4, 8).describe(), "4 sample x 2 polar x 1 azimuth");
  EXPECT_EQ(split(8, 17).share(16).samples, (Range{7, 8}));
  // Two samples to a mesh of four or three are done sooner than one on a single rank.
  EXPECT_GT(split(4, 7).share(6).samples.size(), 1);
  EXPECT_EQ(split(4, 6, {{1, 3}}).describe(), "2 sample x 1 polar x 3 azimuth");
  EXPECT_EQ(split(4, 6, {{2, 3}}).describe(), "2 polar x 3 azimuth");
  EXPECT_NE(test::refusal([&] { split(4, 6, {{2, 2}}); }), "no error");
}

TEST_F(DiscoGeometry, MeshesTakeEverySampleAndRankOnce) {
  for (Index batch = 0; batch < 9; ++batch) {
    Sparsity const sparsity({batch, 2, 2, 1, 1, 40, 80, 40, 80, false}, filter_of(DiscoBasis::harmonic, {1}));
    for (int ranks = 1; ranks < 14; ++ranks) {
      SampleSplit const split(sparsity, ranks, std::nullopt, Element::float32, {});
      Index next_sample = 0;
      for (int first = 0; first < ranks;) {
        auto const mesh = split.share(first);
        EXPECT_EQ(mesh.samples.begin, std::exchange(next_sample, mesh.samples.end));
        for (int place = 0; place < mesh.polar_ranks * mesh.azimuth_ranks; ++place) {
          ASSERT_LT(first, ranks);
          auto const own = split.share(first++);
          EXPECT_EQ(own.samples, mesh.samples);
          EXPECT_EQ(own.polar * mesh.azimuth_ranks + own.azimuth, place);
        }
      }
      EXPECT_EQ(next_sample, batch);
    }
  }
}

TEST_F(DiscoGeometry, RanksShareSamplesThatWouldBeTooMuchWorkForOne) {
  Sparsity const sparsity({256, 1, 1, 1, 25, 3, 262'144, 3, 262'144, false}, filter_of(DiscoBasis::harmonic, {5}));
  EXPECT_EQ(SampleSplit(sparsity, 256, std::nullopt, Element::float32, {}).share(0).samples.size(), 256);
}

}  // namespace
}  // namespace shardops::disco
