#include "shardops/ops/disco/plan/lanes.hpp"

#include <algorithm>

#include "shardops/exec/target_simd.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {
namespace {

/// The vector multiply-adds that take as long as all slabs need for one position of a row with so many arcs, if each
/// arc has `parts` real spectra.
double row_cost(Geometry const& g, Lanes const& lanes, Index slabs, Index arcs, Index parts) {
  auto const transform = [](Index width) { return real(30 + 4 * slow_radices(width)); };
  double const terms = real(arcs * g.in_step());
  double const input = real(g.out_step() * parts) * (1.3 * terms + 3) +
                       transform(g.width) * real(g.in_step() * g.height) / real(g.out_height);
  double const output = real(g.out_step()) * (transform(g.out_width) + real(lanes.depth));
  double const reading_spectra = 1.5 * terms * real(parts * g.out_step());
  Index const units = ceil_div(slabs, lanes.slabs_per_unit());
  return real(units) * (real(lanes.in_vectors) * input + real(lanes.out_vectors) * output) +
         real(ceil_div(units, lanes.units)) * reading_spectra;
}

double direct_cost(Geometry const& g, BasisTraits const& traits, double entries) {
  return entries * host_tap_cost(g, traits) + real(g.group_outputs() * g.filters * g.out_step());
}

}  // namespace

Lanes::Lanes(Geometry const& geometry, Pass const& pass, Index real_bytes)
    : count(greater<Index>(simd::vector_bytes() / real_bytes, 1)) {
  Index const slabs = greater<Index>(pass.slabs.size(), 1);
  auto const cost_with = [&](bool across) {
    across_slabs = across;
    in_vectors = ceil_div(greater<Index>(pass.channels.size(), 1), planes_per_vector());
    out_vectors = ceil_div(geometry.group_outputs(), planes_per_vector());
    depth = geometry.filters * in_vectors * planes_per_vector();
    units = even_piece(ceil_div(slabs, slabs_per_unit()), ceil_div(4, in_vectors));
    return row_cost(geometry, *this, slabs, 5, geometry.filters);
  };
  // Across slabs the weights take a vector each, which only thin groups can afford.
  bool const thin = lesser(pass.channels.size(), geometry.group_outputs()) < 2 * count;
  double const along = cost_with(false);
  cost_with(thin && cost_with(true) < along);
}

double host_fourier_saving(Geometry const& geometry, BasisTraits const& traits, double entries, Index arcs) {
  Geometry const& g = geometry;
  Index const slabs = greater<Index>(g.slabs(), 1);
  Lanes const lanes(g, {{0, slabs}, {0, g.group_channels()}}, sizeof(float));
  if (!sums_stay_short(g, arcs) || lanes.depth > 64 * most_plain_terms) return 0;

  double const planes = real(slabs) * real(g.group_channels()) / real(lanes.count);
  return std::max(0.0, direct_cost(g, traits, entries) -
                           row_cost(g, lanes, slabs, arcs, g.filters * (traits.mirrored ? 1 : 2)) / planes);
}

double host_tile_saving(Geometry const& geometry, BasisTraits const& traits, Lanes const& lanes, double entries,
                        Index arcs, Index reach) {
  Geometry const& g = geometry;
  if (g.width != g.out_width || g.width < 2 * tile_points || lanes.across_slabs || lanes.count < 2 ||
      arcs > most_tiled_arcs || reach > most_tiled_reach || g.filters > most_plain_terms ||
      lanes.depth > 64 * most_plain_terms)
    return 0;
  double const stencil = real(tile_points * arcs * lanes.in_vectors * lanes.count * lanes.out_vectors);
  double const cost = stencil * (1.1 / real(tile_outputs(reach)) + 1.8 * real(g.filters) / real(g.width)) +
                      35 * real(lanes.in_vectors + lanes.out_vectors);
  return std::max(0.0, direct_cost(g, traits, entries) - cost * real(lanes.count) / real(g.group_channels()));
}

}  // namespace shardops::disco
