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
  if (own.empty()) return;
  Index const most = clamped<Index>(largest_batch / tiling.z[0], 1, most_stacked_tiles);
  tiles_at_once = ceil_div(own.size(), ceil_div(own.size(), most));
  tile_size = tiles_at_once * volume(tiling.largest_tile());
  decoded_size = tiles_at_once * volume(tiling.decoded_shape(tiling.largest_tile())) + row_padding;
  waiting_ = {own.begin, own.begin > 0 ? lesser(own.end, own.begin + assignment.longest_lag()) : 0};
  std::vector<Index> const before = assignment.received_before(own.begin);
  std::vector<Index> const waited = assignment.received_before(waiting_.end);
  std::vector<Index> const received = waiting_.end == own.end ? waited : assignment.received_before(own.end);
  // With a direction's strips in the order of their tiles, this rank makes those from one of these to the other.
  std::vector<Index> const first_made = assignment.given_before(own.begin);
  std::vector<Index> const end_made = assignment.given_before(own.end);
  sections_.resize(before.size());
  Index size = 0;
  Index sent = 0;
  for (std::size_t i = 0; i < before.size(); ++i) {
    Direction const& direction = assignment.directions()[i];
    Index const passing = end_made[i] - greater(first_made[i], waited[i]);
    Section const section{size, waited[i] - before[i], direction.most_waiting};
    sections_[i] = section;
    // A strip that meets the end of the ring runs on, in one piece.
    size += section.waiting + lesser(passing, section.ring + (direction.lag > 0 ? direction.largest : 0));
    sent += end_made[i] - greater(first_made[i], received[i]);
  }
  size_ = size + row_padding;
  sent_ = sent;
}

Index StripLayout::offset(std::size_t direction, Index number) const {
  Section const& section = sections_[direction];
  Direction const& along = assignment_->directions()[direction];
  if (number < waiting_.end) return section.first + assignment_->strip_elements({waiting_.begin, number}, along);
  Index const earlier = along.lag > 0 ? assignment_->strip_elements({first_passing(along), number}, along) : 0;
  return section.first + section.waiting + earlier % section.ring;
}

}  // namespace shardops::tiled
