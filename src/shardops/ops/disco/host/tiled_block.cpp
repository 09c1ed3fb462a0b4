#include "shardops/ops/disco/host/tiled_block.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {
namespace {

/// Toom-Cook's points. The last is at infinity.
constexpr Index last_point = tile_points - 1;
constexpr double finite_points[last_point] = {0, 1, -1, 2, -2, 0.5, -0.5};

/// The value at a point of term i of a polynomial with `count` terms.
double power_at(Index point, Index i, Index count) {
  return point < last_point ? std::pow(finite_points[point], i) : i == count - 1 ? 1 : 0;
}

/// The coefficients of the product of x - p, over the finite points p but this one.
std::array<double, tile_points> vanishing_elsewhere(Index point) {
  std::array<double, tile_points> product{1};
  for (Index other = 0; other < last_point; ++other) {
    for (Index i = last_point; i >= 0 && other != point; --i)
      product[i] = (i > 0 ? product[i - 1] : 0) - finite_points[other] * product[i];
  }
  return product;
}

template <class R>
struct TileTransforms {
  explicit TileTransforms(Index outputs) {
    for (Index point = 0; point < tile_points; ++point) {
      std::copy_n(vanishing_elsewhere(point).begin(), tile_points, input[point]);
      for (Index i = 0; i < outputs; ++i) {
        output[point][i] = static_cast<R>(power_at(point, i, outputs));
        half_output[point][i] = output[point][i] / 2;
      }
    }
  }

  static TileTransforms const& of(Index reach) {
    static TileTransforms const all[most_tiled_reach] = {TileTransforms(tile_outputs(1)),
                                                         TileTransforms(tile_outputs(2))};
    return all[reach - 1];
  }

  /// [point][column]
  using Square = R[tile_points][tile_points];
  Square input{}, output{}, half_output{};
};

}  // namespace

template <class R>
RowFilters<R> row_points(Geometry const& geometry, std::vector<Tap> const& taps, Index reach) {
  RowFilters<R> row{rows_read_by(taps), {}, nullptr, {}, 0, reach};
  auto const arcs = static_cast<Index>(row.rows.size());
  Index const filters = round_up(geometry.filters, 2);
  std::vector<double> factors(tile_points * arcs * filters);
  for (Index point = 0; point < tile_points; ++point) {
    double divisor = 1;
    for (Index other = 0; other < last_point && point < last_point; ++other)
      divisor *= other == point ? 1 : finite_points[point] - finite_points[other];
    for (Tap const& tap : taps) {
      Index const arc = std::lower_bound(row.rows.begin(), row.rows.end(), tap.h) - row.rows.begin();
      factors[(point * arcs + arc) * filters + tap.k] +=
          tap.value * power_at(point, geometry.in_offset(tap.w) + reach, 2 * reach + 1) / divisor;
    }
  }
  row.factors.assign(factors.begin(), factors.end());
  return row;
}

template <class R>
TiledBlock<R>::Views::Views(BlockLayout const& layout, Workspace& workspace) {
  Lanes const& lanes = layout.lanes;
  Index const tiles = round_up(ceil_div(layout.geometry.width, tile_outputs(most_tiled_reach)), 2),
              outputs = lanes.units * lanes.out_vectors;
  ring = workspace.take<R>(layout.slots, tile_points, tiles + 1, layout.pitch(lanes.units * lanes.in_vectors));
  stencil = workspace.take<R>(tile_points * lesser(layout.slots, most_tiled_arcs),
                              layout.pitch(lanes.out_vectors * lanes.in_vectors * lanes.count));
  sums = workspace.take<R>(outputs, tile_points, layout.pitch(tiles));
  cotangent = workspace.take<R>(layout.weight_gradient ? outputs : 0, tile_points, side(sums, 2));
}

template <class R>
Index TiledBlock<R>::bytes(BlockLayout const& layout) {
  return Workspace::bytes_for([&](Workspace& workspace) {
    typename Base::Common const common(layout, workspace);
    return Views(layout, workspace);
  });
}

template <class R>
void TiledBlock<R>::transform_input(RowFilters<R> const& filters, R* line, Index slot, Index vector) {
  Index const lanes = lanes_.count, outputs = tile_outputs(filters.reach), tiles = count_tiles(filters),
              pitch = side(views_.ring, 3);
  R* const first = line - filters.reach * lanes;
  std::copy_n(first + g_.width * lanes, filters.reach * lanes, first);
  std::copy_n(line, (tiles * outputs + filters.reach - g_.width) * lanes, line + g_.width * lanes);
  kernels_.multiply({TileTransforms<R>::of(filters.reach).input[0], tile_points, 1, false, first, outputs * lanes,
                     lanes, &views_.ring(slot, 0, 0, vector * lanes), pitch, side(views_.ring, 2) * pitch, tile_points,
                     tile_points, tiles, false});
}

template <class R>
void TiledBlock<R>::transform_cotangent(RowFilters<R> const& filters, R* line, Index vector) {
  Index const lanes = lanes_.count, outputs = tile_outputs(filters.reach), tiles = count_tiles(filters);
  std::fill(line + g_.width * lanes, line + tiles * outputs * lanes, R{0});
  kernels_.multiply({TileTransforms<R>::of(filters.reach).half_output[0], tile_points, 1, false, line, outputs * lanes,
                     lanes, &views_.cotangent(vector, 0, 0), lanes, side(views_.cotangent, 2), tile_points, outputs,
                     tiles, false});
}

template <class R>
R const* TiledBlock<R>::transform_output(RowFilters<R> const& filters, Index vector) {
  Index const lanes = lanes_.count, outputs = tile_outputs(filters.reach);
  kernels_.multiply({TileTransforms<R>::of(filters.reach).output[0], 1, tile_points, false, &views_.sums(vector, 0, 0),
                     lanes, side(views_.sums, 2), common_.scratch.data(), outputs * lanes, lanes, outputs, tile_points,
                     count_tiles(filters), false});
  return common_.scratch.data();
}

template <class R>
void TiledBlock<R>::make_sums(RowFilters<R> const& filters, Index unit) {
  auto const arcs = static_cast<Index>(filters.rows.size());
  Index const lanes = lanes_.count, channels = lanes_.in_vectors * lanes, first = unit * lanes_.out_vectors;
  for (Index vector = 0; vector < lanes_.out_vectors; ++vector) {
    kernels_.multiply({filters.data, round_up(g_.filters, 2), 1, false, &common_.weights(first + vector, 0), lanes,
                       channels * lanes, &views_.stencil(0, vector * channels * lanes), lanes, side(views_.stencil, 1),
                       tile_points * arcs, g_.filters, channels, false});
  }
  for (Index term = 0; term < tile_points * arcs; ++term) {
    Index const point = term / arcs, slot = this->slot_of(filters.rows[term % arcs]);
    for_each_piece({0, channels}, even_piece(channels, most_plain_terms), [&](Range some) {
      kernels_.multiply({&views_.ring(slot, point, 0, unit * channels + some.begin), side(views_.ring, 3), 1, false,
                         &views_.stencil(term, some.begin * lanes), channels * lanes, lanes,
                         &views_.sums(first, point, 0), tile_points * side(views_.sums, 2), lanes, count_tiles(filters),
                         some.size(), lanes_.out_vectors, term % arcs > 0 || some.begin > 0});
    });
  }
}

template <class R>
void TiledBlock<R>::add_to_gradient(RowFilters<R> const& filters, Index unit) {
  auto const arcs = static_cast<Index>(filters.rows.size());
  Index const lanes = lanes_.count, channels = lanes_.in_vectors * lanes, first = unit * lanes_.out_vectors,
              tiles = count_tiles(filters);
  for (Index term = 0; term < tile_points * arcs; ++term) {
    Index const point = term / arcs, slot = this->slot_of(filters.rows[term % arcs]);
    for_each_piece({0, tiles}, even_piece(tiles, most_plain_terms), [&](Range some) {
      kernels_.multiply({&views_.ring(slot, point, some.begin, unit * channels), 1, side(views_.ring, 3), false,
                         &views_.cotangent(first, point, some.begin * lanes), tile_points * side(views_.cotangent, 2),
                         lanes, &views_.stencil(term, 0), channels * lanes, lanes, channels, some.size(),
                         lanes_.out_vectors, some.begin > 0});
    });
  }
  for (Index vector = 0; vector < lanes_.out_vectors; ++vector) {
    kernels_.multiply({filters.data, 1, round_up(g_.filters, 2), false, &views_.stencil(0, vector * channels * lanes),
                       lanes, side(views_.stencil, 1), &common_.gradient(first + vector, 0), lanes, channels * lanes,
                       g_.filters, tile_points * arcs, channels, this->additions_ > 0});
  }
}

template <class R>
void TiledBlock<R>::filter(RowFilters<R> const& filters, bool makes_y, bool makes_gradient) {
  for (Index unit = 0; unit < units_; ++unit) {
    if (makes_y) make_sums(filters, unit);
    if (makes_gradient) add_to_gradient(filters, unit);
  }
  this->additions_ += makes_gradient ? 1 : 0;
}

template RowFilters<float> row_points(Geometry const&, std::vector<Tap> const&, Index);
template RowFilters<double> row_points(Geometry const&, std::vector<Tap> const&, Index);
template class TiledBlock<float>;
template class TiledBlock<double>;

}  // namespace shardops::disco
