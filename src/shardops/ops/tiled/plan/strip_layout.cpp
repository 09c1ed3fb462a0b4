#include "shardops/ops/tiled/plan/strip_layout.hpp"

#include <algorithm>

#include "shardops/ops/tiled/arithmetic.hpp"

namespace shardops::tiled {

std::vector<Stack> stacks_of(TileAssignment const& assignment, Range numbers) {
  std::vector<Stack> stacks;
  for (Index number = numbers.begin; number < numbers.end; ++number) {
    Shape shape = extents(assignment.tiling().latents_of(assignment.place(number)));
    auto const same = std::find_if(stacks.begin(), stacks.end(), [&](Stack const& s) { return s.shape == shape; });
    (same != stacks.end() ? *same : stacks.emplace_back(Stack{std::move(shape), {}})).numbers.push_back(number);
  }
  for (Stack& stack : stacks) stack.shape[0] *= static_cast<Index>(stack.numbers.size());
  return stacks;
}

StripLayout::StripLayout(TileAssignment const& assignment, int rank, Index largest_batch) : assignment_(&assignment) {
  Range const own = assignment.tiles_of(rank);
  Tiling const& tiling = assignment.tiling();
  if (tiling.options.replicate && assignment.ranks() > 1) {
    packed_bytes = checked_product(2 * size_of(tiling.options.output_type), assignment.directions()[0].largest);
  }
  if (own.empty()) return;
  Index const most = clamped<Index>(largest_batch / tiling.z[0], 1, most_stacked_tiles);
  tiles_at_once = ceil_div(own.size(), ceil_div(own.size(), most));
  tile_size = tiles_at_once * volume(tiling.largest_tile());
  decoded_size = tiles_at_once * volume(tiling.decoded_shape(tiling.largest_tile())) + row_padding;
  waiting_ = {own.begin, own.begin > 0 ? lesser(own.end, own.begin + assignment.longest_lag()) : 0};
  for (Direction const& direction : assignment.directions()) {
    Index const end = lesser(own.end + direction.lag, tiling.tiles());
    Index const passing = assignment.strip_elements({first_passing(direction), end}, direction);
    Section const section{size_, assignment.strip_elements(waiting_, direction), direction.most_waiting};
    sections_.push_back(section);
    // A strip that meets the end of the ring runs on, in one piece.
    size_ += section.waiting + lesser(passing, section.ring + (direction.lag > 0 ? direction.largest : 0));
  }
  size_ += row_padding;
}

Index StripLayout::offset(std::size_t direction, Index number) const {
  Section const& section = sections_[direction];
  Direction const& along = assignment_->directions()[direction];
  if (number < waiting_.end) return section.first + assignment_->strip_elements({waiting_.begin, number}, along);
  Index const earlier = along.lag > 0 ? assignment_->strip_elements({first_passing(along), number}, along) : 0;
  return section.first + section.waiting + earlier % section.ring;
}

Cost exchange_cost(TileAssignment const& assignment, int rank, Index largest_batch) {
  Tiling const& tiling = assignment.tiling();
  auto const bytes = [](Index count, Element element) {
    return static_cast<double>(count) * static_cast<double>(size_of(element));
  };
  Element const real = real_of(tiling.operand);
  StripLayout const layout(assignment, rank, largest_batch);
  Cost cost{bytes(layout.tile_size, tiling.operand) + bytes(layout.decoded_size, real) + bytes(layout.size(), real) +
            static_cast<double>(layout.packed_bytes)};
  for (Direction const& direction : assignment.directions()) {
    cost.sent_bytes += bytes(assignment.strip_elements(assignment.receivers(rank, direction), direction), real);
  }
  if (tiling.options.replicate) {
    Index const part = assignment.strip_elements(assignment.tiles_of(rank), assignment.directions()[0]);
    cost.sent_bytes += bytes(part, tiling.options.output_type) * (assignment.ranks() - 1);
  }
  return cost;
}

}  // namespace shardops::tiled
