#pragma once

#include <array>

#include "shardops/core/index.hpp"

namespace shardops::siglip {

/// Tiles begin at multiples of this.
constexpr Index tile_unit = 64;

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
