#pragma once

#include <array>

#include "shardops/ops/siglip/kernel.hpp"

namespace shardops::siglip {

/// Tiles begin at multiples of this.
constexpr Index tile_unit = 64;

/// A tile's side of at most `most`, and no longer than `rows` can fill.
inline Index fitted(Index most, Index rows) { return round_up(clamped<Index>(rows, 1, most), tile_unit); }

template <class Tiling>
Index bytes_of(Tiling const& tiling) {
  return Workspace::bytes_for([&](Workspace& workspace) { tiling.take(workspace); });
}

/// The first `Tiling(problem, side)`, for sides from `most` down, whose `take` needs at most `bytes` and whose `rows`
/// by `columns` pairs need at most so many `multiplications`; or else the smallest.
template <class Tiling>
Tiling largest_tiling(Problem const& problem, Index most, Index bytes, double multiplications) {
  for (;; most = most * 7 / 8 / tile_unit * tile_unit) {
    Tiling const tiling(problem, most);
    double const work = static_cast<double>(tiling.rows * tiling.columns) * static_cast<double>(problem.features);
    if (most == tile_unit || (work <= multiplications && bytes_of(tiling) <= bytes)) return tiling;
  }
}

/// Images by texts.
struct Tile {
  Range rows;
  Range columns;
};

/// A block of pairs, cut into numbered tiles of nearly one size.
class TileGrid {
 public:
  /// The limits are multiples of tile_unit. Tiles get smaller where `workers` would otherwise stand idle.
  /// `exclusive` says that two tiles with a row or a column in common must not be worked on at once; they are then
  /// numbered along diagonals, which keeps such tiles far apart.
  TileGrid(Index rows, Index columns, Index row_limit, Index column_limit, int workers, bool exclusive);

  Index size() const { return down_ * across_; }
  Tile tile(Index number) const;

  /// In an exclusive grid, the last earlier tile in the same row, and that in the same column. Negative for none.
  std::array<Index, 2> predecessors(Index number) const;

 private:
  Index rows_;
  Index columns_;
  Index down_;
  Index across_;
  bool exclusive_;
};

}  // namespace shardops::siglip
