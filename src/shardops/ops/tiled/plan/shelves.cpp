#include "shardops/ops/tiled/plan/shelves.hpp"

#include "shardops/ops/tiled/host/rows_simd.hpp"

namespace shardops::tiled {

Shelves::Shelves(Schedule const& schedule, int rank) : schedule_(&schedule) {
  Range const own = schedule.tiles_of(rank);
  if (own.empty()) return;
  waiting_ = {own.begin, own.begin > 0 ? lesser(own.end, own.begin + schedule.longest_lag()) : 0};
  for (Direction const& direction : schedule.directions()) {
    Index const end = lesser(own.end + direction.lag, schedule.tiling().tiles());
    Index const passing = schedule.strip_elements({first_passing(direction), end}, direction);
    Shelf const shelf{size_, schedule.strip_elements(waiting_, direction), direction.most_waiting};
    shelves_.push_back(shelf);
    // A strip that meets the end of the ring runs on, in one piece.
    size_ += shelf.waiting + lesser(passing, shelf.ring + (direction.lag > 0 ? direction.largest : 0));
  }
  size_ += simd::row_padding;
}

Index Shelves::offset(std::size_t direction, Index number) const {
  Shelf const& shelf = shelves_[direction];
  Direction const& along = schedule_->directions()[direction];
  if (number < waiting_.end) return shelf.first + schedule_->strip_elements({waiting_.begin, number}, along);
  Index const earlier = along.lag > 0 ? schedule_->strip_elements({first_passing(along), number}, along) : 0;
  return shelf.first + shelf.waiting + earlier % shelf.ring;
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
