#pragma once

// In Fourier space the lanes of a host's vectors are planes, so that any width is transformed without shuffles.

#include "shardops/ops/disco/plan/basis.hpp"
#include "shardops/ops/disco/plan/geometry.hpp"

namespace shardops::disco {

/// A unit is one slab, whose channels or outputs fill the lanes; or for thin groups as many slabs as lanes, with a
/// vector for each channel or output.
struct Lanes {
  /// The cheaper of the two for this pass.
  Lanes(Geometry const& geometry, Pass const& pass, Index real_bytes);

  Index slabs_per_unit() const { return across_slabs ? count : 1; }
  Index planes_per_vector() const { return across_slabs ? 1 : count; }

  Index count;
  bool across_slabs = false;
  /// Of one unit.
  Index in_vectors = 0;
  Index out_vectors = 0;
  /// The terms of a product with the weights, padding included.
  Index depth = 0;
  /// So many units make a block, and share each load of psi's spectra.
  Index units = 1;
};

/// What a tap takes on a host, in multiply-adds of a GEMM, where filters come first and share the loads of padded
/// lines.
inline double host_tap_cost(Geometry const& geometry, BasisTraits const& traits) {
  return traits.mirrored && geometry.out_step() == 1 ? 0.75 : 1.2;
}

/// As fourier_saving, for a host.
double host_fourier_saving(Geometry const& geometry, BasisTraits const& traits, double entries, Index arcs);

/// A Winograd tile along longitude has so many points, and serves rows with up to so many arcs of this reach.
constexpr Index tile_points = 8, most_tiled_arcs = 5, most_tiled_reach = 2;
constexpr Index tile_outputs(Index reach) { return tile_points - 2 * reach; }
/// Likewise for such tiles.
double host_tile_saving(Geometry const& geometry, BasisTraits const& traits, Lanes const& lanes, double entries,
                        Index arcs, Index reach);

}  // namespace shardops::disco
