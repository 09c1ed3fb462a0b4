#pragma once

#include <map>
#include <vector>

#include "shardops/ops/disco/plan/geometry.hpp"

namespace shardops::disco {

/// The input that a band of output rows reads.
struct Reach {
  static constexpr Index unread = -1;

  /// No others are read.
  Range rows;
  /// For each of them, how many columns to either side of a position are read, or `unread`.
  std::vector<Index> columns;
  /// The most rows from the first to the last that one output row reads.
  Index depth = 0;

  Index of(Index row) const { return rows.contains(row) ? columns[row - rows.begin] : unread; }

  /// Notes that `row` is read up to `half_width` columns of the finer grid away. It rounds up to a power of two, so
  /// that few different arcs occur.
  void widen(Geometry const& geometry, Index row, Index half_width) {
    Index rounded = half_width > 0 ? 1 : 0;
    while (rounded * geometry.out_step() < half_width) rounded *= 2;
    Index& known = columns[row - rows.begin];
    known = greater(known, lesser(rounded, ceil_div(geometry.width, 2)));
  }

  /// Notes all that the taps of one output row read.
  template <class Taps>
  void include(Geometry const& geometry, Taps const& taps) {
    Range read{geometry.height, 0};
    for (auto const& tap : taps) {
      widen(geometry, tap.h, tap.w < 0 ? -tap.w : tap.w);
      read = {lesser<Index>(read.begin, tap.h), greater<Index>(read.end, tap.h + 1)};
    }
    depth = greater(depth, read.size());
  }
};

/// What sizes depend on, of a Reach.
struct ReachSummary {
  ReachSummary() = default;
  explicit ReachSummary(Reach const& reach) : depth(reach.depth) {
    Index first = -1;
    for (Index row = reach.rows.begin; row < reach.rows.end; ++row) {
      if (reach.of(row) == Reach::unread) continue;
      ++rows_by_reach[reach.of(row)];
      padding += 2 * reach.of(row);
      if (first < 0) first = row;
      span = row + 1 - first;
    }
  }

  Index widest() const { return rows_by_reach.empty() ? 0 : rows_by_reach.rbegin()->first; }

  /// The length of all the arcs that make these output columns.
  Index arc_points(Geometry const& geometry, Range out_columns) const {
    Index points = 0;
    for (auto const& [reach, rows] : rows_by_reach) points += rows * geometry.arc(out_columns, reach).size();
    return points;
  }

  std::map<Index, Index> rows_by_reach;
  Index depth = 0;
  /// The rows from the first that is read to the last.
  Index span = 0;
  /// The points that the arcs of a plane have beyond their positions.
  Index padding = 0;
};

}  // namespace shardops::disco
