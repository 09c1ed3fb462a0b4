#include "shardops/ops/tiled/plan/assignment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "shardops/core/error.hpp"
#include "shardops/core/function_ref.hpp"

namespace shardops::tiled {
namespace {

/// Each tile that meets another costs a strip, and each distinct shape a plan of the decoder.
constexpr Index most_kinds = 4096;
/// A tile takes microseconds however small it is, and a strip a fraction of that. Beyond these counts on a rank, strips
/// must have enough values that handling them is not all the work.
constexpr Index most_small_tiles = Index{1} << 20;
constexpr Index most_small_strips = Index{1} << 23;
constexpr Index small_strip = 1024;

/// The greatest value from `low` to `high` that `holds`, which `low` is taken to do. Quick where that is near `low`.
Index last_that_holds(Index low, Index high, FunctionRef<bool(Index)> holds) {
  Index step = 1;
  for (; step <= high - low && holds(low + step); step *= 2) low += step;
  for (step /= 2; step > 0; step /= 2) {
    if (step <= high - low && holds(low + step)) low += step;
  }
  return low;
}

/// Those of `tiles` that show each length among them once.
Range distinct_lengths(Axis const& axis, Range tiles) {
  return {clamped(axis.first_short_tile() - 1, tiles.begin, tiles.end - 1), tiles.end};
}

void require_few_kinds(Tiling const& tiling) {
  Shape kinds;
  for (Axis const& axis : tiling.axes) {
    kinds.push_back(greater(axis.depth() + 1, distinct_lengths(axis, {0, axis.tiles()}).size()));
  }
  if (volume(kinds) <= most_kinds) return;
  bool const time = kinds[0] > kinds[1] * kinds[2];
  char const* const key = time ? "temporal_overlap" : "spatial_overlap";
  throw InputError(key, fmt::format("{} = {} makes {} tiles meet at one sample; with a decoder the limit is {}", key,
                                    time ? tiling.options.temporal_overlap : tiling.options.spatial_overlap,
                                    volume(kinds), most_kinds));
}

void for_each_place(std::array<Range, 3> const& ranges, FunctionRef<void(Triple const&)> visit) {
  for (Index t = ranges[0].begin; t < ranges[0].end; ++t) {
    for (Index h = ranges[1].begin; h < ranges[1].end; ++h) {
      for (Index w = ranges[2].begin; w < ranges[2].end; ++w) visit({t, h, w});
    }
  }
}

}  // namespace

TileAssignment::TileAssignment(Tiling const& tiling, int ranks) : tiling_(tiling) {
  require_few_kinds(tiling);
  auto const& axes = tiling.axes;
  for (int axis = 0; axis < 3; ++axis) decoded_lengths_[axis] = axes[axis].decoded_before(axes[axis].tiles());
  // Throws unless the bytes of all decoded tiles fit in 64 bits. They bound every sum that follows.
  volume(Shape{tiling.planes(), decoded_lengths_[0], decoded_lengths_[1], decoded_lengths_[2], sizeof(double)});

  std::stable_sort(order_.begin(), order_.end(), [&](int a, int b) { return axes[a].tiles() > axes[b].tiles(); });
  steps_[order_[2]] = 1;
  steps_[order_[1]] = axes[order_[2]].tiles();
  steps_[order_[0]] = steps_[order_[1]] * axes[order_[1]].tiles();
  find_directions();
  cuts_.assign(ranks + 1, 0);
  // Nobody decodes the tiles of an empty batch.
  if (tiling.planes() == 0) return;
  require_worthwhile_strips(ranks);
  balance(ranks);
}

void TileAssignment::find_directions() {
  auto const& axes = tiling_.axes;
  auto const add = [&](Triple const& distance) {
    Direction direction{distance, 0, tiling_.planes(), 0, {}};
    for (int axis = 0; axis < 3; ++axis) {
      if (distance[axis] > axes[axis].depth()) return;
      direction.lag += distance[axis] * steps_[axis];
      direction.largest *= axes[axis].longest_strip(distance[axis]);
      direction.lengths[axis] = axes[axis].strips_before(axes[axis].tiles(), distance[axis]);
    }
    direction.most_waiting = window_bound(direction);
    directions_.push_back(direction);
    longest_lag_ = greater(longest_lag_, direction.lag);
  };
  if (tiling_.options.blend == TileBlend::reference) {
    for (Triple const& distance : {Triple{0, 0, 0}, Triple{1, 0, 0}, Triple{0, 1, 0}, Triple{0, 0, 1}}) add(distance);
  } else {
    for_each_place({Range{0, axes[0].depth() + 1}, {0, axes[1].depth() + 1}, {0, axes[2].depth() + 1}}, add);
  }
}

/// Along the slowest axis that a direction crosses by d tiles, such a window meets each place on the faster axes at
/// most d + 1 times. Only the last tile of an axis can have a longer strip than the first that has one.
Index TileAssignment::window_bound(Direction const& direction) const {
  Index bound = tiling_.planes();
  bool crossed = false;
  for (int const axis : order_) {
    Axis const& along = tiling_.axes[axis];
    Index const distance = direction.distance[axis];
    Index const in_a_row = along.longest_strip(distance) + distance * along.strip(distance, distance).size();
    bound *= crossed ? direction.lengths[axis] : in_a_row;
    crossed = crossed || distance > 0;
  }
  return bound / (direction.lag + 1) < direction.largest ? bound : (direction.lag + 1) * direction.largest;
}

void TileAssignment::require_worthwhile_strips(int ranks) const {
  Index strips = 0;
  Index values = 0;
  for (Direction const& direction : directions_) {
    Index count = 1;
    for (int axis = 0; axis < 3; ++axis) count *= tiling_.axes[axis].tiles() - direction.distance[axis];
    strips += count;
    values += strips_before(tiling_.tiles(), direction);
  }
  // To replicate the video, every rank handles every tile's core.
  Index const tiles = tiling_.tiles() / (tiling_.options.replicate ? 1 : ranks);
  if ((tiles <= most_small_tiles && strips / ranks <= most_small_strips) || values / strips >= small_strip) return;
  throw InputError(
      "tile", fmt::format("tile = {} makes {} tiles, which are blended in {} pieces of about {} values. With a decoder "
                          "a rank takes at most {} tiles and {} pieces that small: use larger tiles or less overlap",
                          to_string({tiling_.options.tile.begin(), tiling_.options.tile.end()}), tiling_.tiles(),
                          strips, values / strips, most_small_tiles, most_small_strips));
}

void TileAssignment::balance(int ranks) {
  Index const tiles = tiling_.tiles();
  Index const total = load_before(tiles);
  Index const largest = load_before(1);
  int const busy = static_cast<int>(lesser<Index>(ranks, tiles));
  auto const last_within = [&](Index first, Index end_load) {
    return last_that_holds(first, tiles, [&](Index end) { return load_before(end) <= end_load; });
  };

  // earliest[r] is the first tile from which the ranks from r on can finish, with none above the limit.
  std::vector<Index> earliest(busy + 1, tiles);
  auto const suffices = [&](Index limit) {
    for (int rank = busy; rank-- > 0;) {
      Index const end = earliest[rank + 1];
      Index const least = load_before(end) - limit;
      earliest[rank] = end - last_that_holds(0, end, [&](Index count) { return load_before(end - count) >= least; });
    }
    return earliest[0] == 0;
  };
  Index const too_low = greater(largest, ceil_div(total, busy)) - 1;
  Index const limit = last_that_holds(too_low, total, [&](Index tried) { return !suffices(tried); }) + 1;
  suffices(limit);

  // Within that limit each rank takes about its share of what is left.
  cuts_.assign(ranks + 1, tiles);
  cuts_[0] = 0;
  for (int rank = 0; rank + 1 < busy; ++rank) {
    Index const first = cuts_[rank];
    Index const done = load_before(first);
    Index const fair = last_within(first, done + lesser(limit, (total - done) / (busy - rank) + largest / 2));
    cuts_[rank + 1] = clamped(fair, greater(first + 1, earliest[rank + 1]), tiles - (busy - rank - 1));
  }
}

int TileAssignment::owner(Index number) const {
  return static_cast<int>(std::upper_bound(cuts_.begin(), cuts_.end(), number) - cuts_.begin()) - 1;
}

Triple TileAssignment::place(Index number) const {
  Triple result{};
  for (int const axis : order_) {
    result[axis] = number / steps_[axis];
    number %= steps_[axis];
  }
  return result;
}

template <class Before>
Index TileAssignment::sum_before(Index number, Triple const& totals, Before const& before) const {
  Triple const at = place(number);
  Index sum = 0;
  Index all_faster = 1;
  for (int level = 2; level >= 0; --level) {
    int const axis = order_[level];
    Index const earlier = before(axis, at[axis]);
    sum = earlier * all_faster + (sum > 0 ? (before(axis, at[axis] + 1) - earlier) * sum : 0);
    all_faster *= totals[axis];
  }
  return sum;
}

Index TileAssignment::load_before(Index number) const {
  return sum_before(number, decoded_lengths_,
                    [&](int axis, Index tile) { return tiling_.axes[axis].decoded_before(tile); });
}

Index TileAssignment::strips_before(Index number, Direction const& direction) const {
  return tiling_.planes() * sum_before(number, direction.lengths, [&](int axis, Index tile) {
           return tiling_.axes[axis].strips_before(tile, direction.distance[axis]);
         });
}

std::vector<Index> TileAssignment::strip_sums(Index number, bool given) const {
  std::vector<Index> sums(directions_.size());
  if (tiling_.options.blend == TileBlend::reference) {
    std::transform(directions_.begin(), directions_.end(), sums.begin(), [&](Direction const& direction) {
      return strips_before(lesser(number + (given ? direction.lag : 0), tiling_.tiles()), direction);
    });
    return sums;
  }
  // The seamless directions fill a box of distances, so each axis is worked out once: the lengths of all strips along
  // it, of those before the tile and of its own, with the direction's place in the list.
  struct Along {
    Index all, before, own, place;
  };
  Triple const at = place(number);
  std::array<std::vector<Along>, 3> along;
  Index step = 1;
  for (int i = 2; i >= 0; --i) {
    Axis const& axis = tiling_.axes[i];
    Index const count = axis.depth() + 1;
    along[i].reserve(count);
    for (Index distance = 0; distance < count; ++distance) {
      Index const tile = lesser(at[i] + (given ? distance : 0), axis.tiles());
      along[i].push_back({directions_[distance * step].lengths[i], axis.strips_before(tile, distance),
                          tile < axis.tiles() ? axis.strip(tile, distance).size() : 0, distance * step});
    }
    step *= count;
  }
  Index const planes = tiling_.planes();
  for (Along const fast : along[order_[2]]) {
    for (Along const middle : along[order_[1]]) {
      Index const slab = planes * middle.all * fast.all;
      Index const within = planes * (middle.before * fast.all + middle.own * fast.before);
      Index* const row = &sums[fast.place + middle.place];
      for (Along const& slow : along[order_[0]]) row[slow.place] = slow.before * slab + slow.own * within;
    }
  }
  return sums;
}

Range TileAssignment::receivers(int rank, Direction const& direction) const {
  Range const own = tiles_of(rank);
  return intersect({own.begin + direction.lag, own.end + direction.lag}, Range{own.end, tiling_.tiles()});
}

std::vector<TileAssignment::TileRanges> TileAssignment::as_ranges(Range numbers) const {
  std::vector<TileRanges> result;
  for (Index number = numbers.begin; number < numbers.end;) {
    // The slowest axis along which whole steps fit from here.
    int level = 0;
    while (number % steps_[order_[level]] != 0 || numbers.end - number < steps_[order_[level]]) ++level;
    Triple const at = place(number);
    int const along = order_[level];
    Index const count = lesser((numbers.end - number) / steps_[along], tiling_.axes[along].tiles() - at[along]);
    TileRanges& ranges = result.emplace_back();
    for (int other = 0; other < 3; ++other) {
      int const axis = order_[other];
      ranges[axis] = {at[axis], at[axis] + (other < level ? 1 : other == level ? count : tiling_.axes[axis].tiles())};
    }
    number += count * steps_[along];
  }
  return result;
}

std::vector<Box> TileAssignment::cores(Range numbers) const {
  std::vector<Box> boxes;
  for (TileRanges const& ranges : as_ranges(numbers)) {
    Box& box = boxes.emplace_back(tiling_.core({ranges[0].begin, ranges[1].begin, ranges[2].begin}));
    for (int axis = 0; axis < 3; ++axis) box[2 + axis].end = tiling_.axes[axis].core(ranges[axis].end - 1).end;
  }
  return boxes;
}

std::vector<Box> TileAssignment::latents(Range numbers) const {
  std::vector<Box> boxes;
  for (TileRanges const& ranges : as_ranges(numbers)) {
    Box& box = boxes.emplace_back(tiling_.latents_of({ranges[0].begin, ranges[1].begin, ranges[2].begin}));
    for (int axis = 0; axis < 3; ++axis) box[2 + axis].end = tiling_.axes[axis].latents_of(ranges[axis].end - 1).end;
  }
  // Where tiles overlap deeply, one box around several is smaller than they are together.
  for (std::size_t first = 0; first < boxes.size(); ++first) {
    Box around = boxes[first];
    Index together = volume(around);
    for (std::size_t last = first + 1; last < boxes.size(); ++last) {
      for (int axis = 2; axis < 5; ++axis) {
        around[axis] = {lesser(around[axis].begin, boxes[last][axis].begin),
                        greater(around[axis].end, boxes[last][axis].end)};
      }
      together += volume(boxes[last]);
      if (volume(around) > together) continue;
      boxes[first] = around;
      together = volume(around);
      boxes.erase(boxes.begin() + first + 1, boxes.begin() + last + 1);
      last = first;
    }
  }
  return boxes;
}

std::vector<Shape> TileAssignment::tile_shapes(Range numbers) const {
  std::set<Shape> shapes;
  for (TileRanges ranges : as_ranges(numbers)) {
    for (int axis = 0; axis < 3; ++axis) ranges[axis] = distinct_lengths(tiling_.axes[axis], ranges[axis]);
    for_each_place(ranges, [&](Triple const& tile) { shapes.insert(extents(tiling_.latents_of(tile))); });
  }
  return {shapes.rbegin(), shapes.rend()};
}

}  // namespace shardops::tiled
