#pragma once

// The sizes of a layer, and how they are cut. A row is a latitude and a column a longitude.

#include <vector>

#include "shardops/core/shape.hpp"
#include "shardops/ops/disco/options.hpp"

namespace shardops::disco {

constexpr Index most_rows = Index{1} << 15;
constexpr Index most_columns = Index{1} << 20;

/// Rounds down, for any `a` and b > 0.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr Index floor_mod(Index a, Index b) { return a - b * floor_div(a, b); }

/// For estimates, which must not overflow.
constexpr double real(Index value) { return static_cast<double>(value); }

/// The whole layer. Its filters are applied at period() positions round a circle: position p is input column
/// p * in_step() and output column p * out_step(). One of the two steps is 1.
struct Geometry {
  Index batch = 0;
  Index channels = 0;
  Index outputs = 0;
  Index groups = 1;
  Index filters = 0;
  Index height = 0;
  Index width = 0;
  Index out_height = 0;
  Index out_width = 0;
  bool transpose = false;

  Index group_channels() const { return channels / groups; }
  Index group_outputs() const { return outputs / groups; }
  Index weights() const { return outputs * group_channels() * filters; }
  /// A slab is one group of one sample.
  Index slabs() const { return batch * groups; }
  Index period() const { return lesser(width, out_width); }
  Index fine_width() const { return greater(width, out_width); }
  Index in_step() const { return width / period(); }
  Index out_step() const { return out_width / period(); }

  /// The positions that make these output columns.
  Range positions(Range out_columns) const;
  /// The input columns within `reach` of those positions. They run past both ends of the circle.
  Range arc(Range out_columns, Index reach) const;

  /// For position p, an entry of psi at the signed longitude w of the finer grid reads input column
  /// p * in_step() + in_offset(w), and adds to output column p * out_step() + out_phase(w).
  Index in_offset(Index w) const { return transpose ? -floor_div(w, out_step()) : w; }
  Index out_phase(Index w) const { return floor_mod(w, out_step()); }
};

/// From the shapes of the whole x, weight and bias (of no axes if there is none). Throws InputError.
Geometry make_geometry(Shape const& x, Shape const& weight, Shape const& bias, Index out_height, Index out_width,
                       DiscoConvOptions const& options);

/// One rank's part of both grids.
struct Patch {
  Range rows;
  Range out_rows;
  Range columns;
  Range out_columns;
};

/// Sums are direct, so a small input with wide filters can take hours. Throws InputError for such a layer, given the
/// entries of psi that make the patch's output rows.
void require_feasible(Geometry const& geometry, Patch const& patch, double entries, bool is_built);

/// The rows of each polar rank, and the columns of each azimuth rank.
struct Split {
  std::vector<Range> rows;
  std::vector<Range> out_rows;
  std::vector<Range> columns;
  std::vector<Range> out_columns;

  Patch patch(int polar, int azimuth) const {
    return {rows[polar], out_rows[polar], columns[azimuth], out_columns[azimuth]};
  }
};

Split even_split(Geometry const& geometry, int polar_ranks, int azimuth_ranks);

/// The part that holds `index`, of parts that lie end to end.
int owner_of(std::vector<Range> const& parts, Index index);

/// Planes that lie together in memory: whole slabs, or some channels of one.
struct Pass {
  Range slabs;
  Range channels;

  Index planes() const { return slabs.size() * channels.size(); }
  Index first_plane(Index slab_channels) const { return slabs.begin * slab_channels + channels.begin; }
};

/// The first and largest of the even passes over `slabs` slabs that have at most `most_planes` planes, or else one.
Pass largest_pass(Index slabs, Index slab_channels, Index most_planes);

/// Calls `visit(range)` for pieces of `whole` that have `size` indices, but for the last.
template <class Visit>
void for_each_piece(Range whole, Index size, Visit const& visit) {
  for (Index first = whole.begin; first < whole.end; first += size)
    visit(Range{first, lesser(first + size, whole.end)});
}

/// Calls `visit(part)` for parts of `whole` that are no larger than `largest`.
template <class Visit>
void for_each_pass(Pass const& whole, Pass const& largest, Visit const& visit) {
  for_each_piece(whole.slabs, largest.slabs.size(), [&](Range some) {
    for_each_piece(whole.channels, largest.channels.size(), [&](Range channels) { visit(Pass{some, channels}); });
  });
}

/// The size of the fewest even pieces of `size` that have at most `most` indices, or else 1.
Index even_piece(Index size, Index most);

}  // namespace shardops::disco
