#pragma once

// Winograd's F(m, 3) makes m outputs from m + 2 products, each of a transformed input and a transformed weight.

#include "shardops/ops/conv3d/host/winograd_simd.hpp"

namespace shardops::conv3d {

/// Frames are cut into square tiles, by F(4, 3) along H and W.
constexpr Index tile_side = 4;
constexpr Index tile_span = tile_side + 2;
constexpr Index tile_points = tile_span * tile_span;

/// The share of a filter's `tap` in its transform at `point` of F(m, 3). F(1, 3) is the plain sum; F(2, 3)
/// interpolates at 0, 1, -1 and infinity.
SHARDOPS_HOST_DEVICE constexpr double weight_share(Index m, Index point, Index tap) {
  if (m == 1) return point == tap ? 1 : 0;
  if (point == m + 1) return tap == 2 ? 1 : 0;
  constexpr double near = simd::winograd_near;
  constexpr double far = simd::winograd_far;
  // Lagrange's denominators: the product of the point's distances from the other finite ones.
  if (point == 0) return tap > 0 ? 0 : m == 2 ? -1 : 1 / (near * near * far * far);
  double const size = m == 2 ? 1 : point < 3 ? near : far;
  double const other_pair = m == 2 ? 1 : point < 3 ? near * near - far * far : far * far - near * near;
  double const at = point % 2 == 1 ? size : -size;
  return (tap == 0 ? 1 : tap == 1 ? at : at * at) / (2 * at * at * other_pair);
}

/// The transforms spread the rounding errors of a tile's largest sample over all its outputs. Those whose own stencil
/// has nothing within this factor of it would lose the tolerance, and are computed directly.
constexpr int most_dynamic_range = 32;

/// Whether that holds for the output whose stencil has the magnitudes `magnitude(kt, kh, kw)`. A position's magnitude
/// is the largest there of |x| times its channel's largest |weight|.
template <class R, class Magnitude>
bool is_drowned(R largest_in_tile, Magnitude const& magnitude) {
  for (int t = 0; t < 3; ++t) {
    for (int h = 0; h < 3; ++h) {
      for (int w = 0; w < 3; ++w) {
        if (magnitude(t, h, w) >= largest_in_tile / most_dynamic_range) return false;
      }
    }
  }
  return true;
}

}  // namespace shardops::conv3d
