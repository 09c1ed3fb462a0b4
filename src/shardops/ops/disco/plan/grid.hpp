#pragma once

#include <vector>

#include "shardops/ops/disco/options.hpp"

namespace shardops::disco {

constexpr double pi = 3.14159265358979323846;

/// Point i of `count` from `first` to `last`, rounded as torch.linspace rounds it. Whether a point on the very edge of
/// a hat is inside depends on the last bit, and under the `support` and `modal` norms so do trained weights.
double evenly_spaced(double first, double last, Index count, Index i);

/// The `count` colatitudes of a grid, rising from the north. A grid with poles has at least two.
std::vector<double> colatitudes(DiscoGrid grid, Index count);

constexpr bool has_poles(DiscoGrid grid) {
  return grid != DiscoGrid::legendre_gauss && grid != DiscoGrid::cell_centred;
}

/// In degrees, given all of the grid's colatitudes. They are symmetric, and exact where they are round numbers.
std::vector<double> latitudes(DiscoGrid grid, std::vector<double> const& theta);

/// The quadrature weights of `rows`, given all of the grid's colatitudes. Over a whole grid they sum to 2.
std::vector<double> quadrature_weights(DiscoGrid grid, std::vector<double> const& theta, Range rows);

}  // namespace shardops::disco
