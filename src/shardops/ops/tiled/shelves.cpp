#include "shardops/ops/tiled/shelves.hpp"

#include "shardops/simd/tiled_rows.hpp"

namespace shardops::tiled {

Shelves::Shelves(Schedule const& schedule, int rank) {
  Range const own = schedule.tiles_of(rank);
  waiting_ = {own.begin, own.begin > 0 ? lesser(own.end, own.begin + schedule.longest_lag()) : 0};
  for (Direction const& direction : schedule.directions()) {
    Index const passing = lesser(own.size(), own.end + direction.lag - waiting_.end);
    Shelf const shelf{size_, direction.largest, lesser(direction.lag + 1, passing)};
    shelves_.push_back(shelf);
    size_ = checked_sum(size_, checked_product(shelf.slot, waiting_.size() + shelf.ring));
  }
  size_ = checked_sum(size_, simd::row_padding);
}

Index Shelves::offset(std::size_t direction, Index number) const {
  Shelf const& shelf = shelves_[direction];
  Index const slot =
      number < waiting_.end ? number - waiting_.begin : waiting_.size() + (number - waiting_.end) % shelf.ring;
  return shelf.first + slot * shelf.slot;
}

StitchSizes::StitchSizes(Schedule const& schedule, int rank) {
  Tiling const& tiling = schedule.tiling();
  if (tiling.options.replicate && schedule.ranks() > 1) {
    relay_bytes = checked_product(2 * size_of(tiling.options.output_type), schedule.directions()[0].largest);
  }
  if (schedule.tiles_of(rank).empty()) return;
  tile = volume(tiling.largest_tile());
  decoded = volume(tiling.decoded_shape(tiling.largest_tile()));
  for (int axis = 0; axis < 3; ++axis) {
    table_row[axis] = tiling.axes[axis].samples() + simd::row_padding;
    table_rows[axis] = 2 * (tiling.axes[axis].depth() + 1);
  }
}

Cost stitch_cost(Schedule const& schedule, int rank) {
  Tiling const& tiling = schedule.tiling();
  auto const bytes = [](Index count, Element element) {
    return static_cast<double>(count) * static_cast<double>(size_of(element));
  };
  Element const real = real_of(tiling.operand_type);
  StitchSizes const sizes(schedule, rank);
  Cost cost;
  cost.workspace_bytes = bytes(sizes.tile, tiling.operand_type) + bytes(sizes.decoded, real) +
                         bytes(Shelves(schedule, rank).size(), real) + static_cast<double>(sizes.relay_bytes);
  for (int axis = 0; axis < 3; ++axis) {
    cost.workspace_bytes += bytes(sizes.table_row[axis] * sizes.table_rows[axis], real);
  }
  for (Direction const& direction : schedule.directions()) {
    cost.sent_bytes += bytes(schedule.strip_elements(schedule.receivers(rank, direction), direction), real);
  }
  if (tiling.options.replicate) {
    Index const part = schedule.strip_elements(schedule.tiles_of(rank), schedule.directions()[0]);
    cost.sent_bytes += bytes(part, tiling.options.output_type) * (schedule.ranks() - 1);
  }
  return cost;
}

}  // namespace shardops::tiled
