#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {
namespace {

Index count_parts(Index size, Index limit, Index wanted) {
  return greater(ceil_div(size, limit), lesser(wanted, ceil_div(size, tile_unit)));
}

Range part_of(Index size, Index parts, Index part) {
  Range const units = even_part(ceil_div(size, tile_unit), parts, part);
  return {units.begin * tile_unit, lesser(units.end * tile_unit, size)};
}

}  // namespace

TileGrid::TileGrid(Index rows, Index columns, Index row_limit, Index column_limit, int workers, bool exclusive)
    : rows_(rows), columns_(columns), exclusive_(exclusive) {
  across_ = count_parts(columns, column_limit, workers);
  Index const enough_tiles = workers > 1 ? 2 * workers : 1;
  down_ = count_parts(rows, row_limit, exclusive ? workers : ceil_div(enough_tiles, greater<Index>(across_, 1)));
}

Tile TileGrid::tile(Index number) const {
  Index down = number / across_;
  Index across = number % across_;
  if (exclusive_) {
    Index const lanes = lesser(down_, across_);
    Index const lane = number % lanes;
    Index const shifted = (lane + number / lanes) % greater(down_, across_);
    down = down_ == lanes ? lane : shifted;
    across = down_ == lanes ? shifted : lane;
  }
  return {part_of(rows_, down_, down), part_of(columns_, across_, across)};
}

std::array<Index, 2> TileGrid::predecessors(Index number) const {
  if (!exclusive_) return {-1, -1};
  // A diagonal has one tile in each lane of the shorter side. Along the longer side a lane follows the next one, and
  // the last follows the first once that has come round.
  Index const lanes = lesser(down_, across_);
  Index const lane = number % lanes;
  Index const gap = greater(down_, across_) - lanes + 1;
  return {number - lanes, lane + 1 < lanes ? number - lanes + 1 : number - lane - gap * lanes};
}

}  // namespace shardops::siglip
