#pragma once

// A whole layer in float64, its result by the plain sums, and the same from the library.

#include <optional>
#include <string>
#include <vector>

#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/disco/plan/geometry.hpp"
#include "support/gradients.hpp"

namespace shardops::test {

/// As a user gives it: (k, t, h * W + w), or in a transposed layer (k, h, t * W' + w).
struct PsiEntry {
  Index k;
  Index centre;
  Index point;
  double value;
};

struct Layer {
  disco::Geometry geometry;
  /// If it is set, the library builds psi itself.
  std::optional<DiscoFilter> filter;
  std::vector<PsiEntry> psi;
  std::vector<double> x;
  std::vector<double> weight;
  std::vector<double> bias;

  Shape x_shape() const { return {geometry.batch, geometry.channels, geometry.height, geometry.width}; }
  Shape y_shape() const { return {geometry.batch, geometry.outputs, geometry.out_height, geometry.out_width}; }
};

/// Small sizes: some groups are thick enough for a GEMM, and some circles longer than a tile of vectors.
disco::Geometry random_geometry(Random& random);
DiscoFilter random_filter(Random& random);
DiscoFilter wide_harmonic(double cutoff);
/// With random x, weight and bias, which bfloat16 holds exactly, and no psi yet.
Layer random_layer(Random& random, disco::Geometry const& geometry);
/// The geometry's K is replaced by the filter's.
Layer random_layer(Random& random, disco::Geometry geometry, DiscoFilter const& filter);
/// Scattered entries with repeats, or patches that the filters share, even, odd or neither.
std::vector<PsiEntry> random_psi(Random& random, disco::Geometry const& p);

std::vector<double> plain_result(Layer const& layer);
PlainGradients plain_gradients(Layer const& layer, std::vector<double> const& grad_y, Activation activation);

/// The world as a grid of ranks, and its parts of a layer.
struct Placement {
  /// The parts are even.
  Placement(disco::Geometry const& whole, int azimuth_ranks);
  /// A random grid, with uneven and empty parts.
  Placement(disco::Geometry const& whole, Random& random);

  Box x_box() const;
  Box y_box() const;

  disco::Geometry geometry;
  Comm polar;
  Comm azimuth;
  disco::Split split;
  /// Each polar rank gives the entries of its own input rows, as counted from its first.
  bool local_psi = false;
};

struct Outcome {
  /// This rank's part.
  std::vector<double> y;
  std::string algorithm;
  Index workspace_bytes = 0;
  Index sent_bytes = 0;
  PlainGradients gradients{};
};

/// The options' groups and transpose come from the layer. With `first`, the plan is made with the weights of that
/// layer, and then set to its own.
template <class T>
Outcome run_layer(Layer const& layer, Placement const& placement, DiscoConvOptions options = {},
                  Layer const* first = nullptr);

/// What a backward pass is given, and which of its results are asked for.
struct Wanted {
  std::vector<double> grad_y;
  bool x = true, weight = true, bias = true, y = true, sum_over_ranks = true;
};

/// Its results are this rank's parts, and empty where they were not asked for.
template <class T>
Outcome run_backward(Layer const& layer, Placement const& placement, DiscoConvOptions options, Wanted const& wanted);

Wanted all_gradients(Layer const& layer, Random& random);
/// Holds both passes against the plain sums, and returns the algorithm.
template <class T>
std::string expect_plain_gradients(Layer const& layer, Placement const& placement, DiscoConvOptions const& options,
                                   Wanted const& wanted);

/// Options that force each kernel that applies.
std::vector<DiscoConvOptions> every_kernel(Placement const& placement);

}  // namespace shardops::test
