#pragma once

#include <vector>

#include "shardops/ops/tiled/plan/tiling.hpp"

namespace shardops::tiled {

/// The strips that go from every tile to the one `distance` further on the grid.
struct Direction {
  Triple distance;
  /// The same, in tile numbers.
  Index lag;
  /// The most elements that one of the strips has.
  Index largest;
  /// At least the elements of any `lag + 1` consecutive strips, which is how many wait at a time.
  Index most_waiting;
  /// By axis, the sum of the strips' lengths.
  Triple lengths;
};

/// Who decodes which tile. Tiles are numbered with the axis that has most of them slowest, so that few strips wait
/// at a time, and each rank takes a run of numbers, so that few strips travel. No other such split gives the
/// busiest rank fewer samples to decode.
class TileAssignment {
 public:
  /// Throws InputError for an overlap so deep that thousands of tiles meet, and for millions of tiny tiles or strips.
  TileAssignment(Tiling const& tiling, int ranks);

  Tiling const& tiling() const { return tiling_; }
  int ranks() const { return static_cast<int>(cuts_.size()) - 1; }
  Range tiles_of(int rank) const { return {cuts_[rank], cuts_[rank + 1]}; }
  int owner(Index number) const;
  /// A tile's place on the grid.
  Triple place(Index number) const;

  /// In the order of blending. The first has distance 0: the cores.
  std::vector<Direction> const& directions() const { return directions_; }
  Index longest_lag() const { return longest_lag_; }

  /// The samples of one plane that these tiles decode to.
  Index load(Range numbers) const { return load_before(numbers.end) - load_before(numbers.begin); }
  /// The elements of the strips that earlier tiles get from one direction.
  Index strips_before(Index number, Direction const& direction) const;
  Index strip_elements(Range numbers, Direction const& direction) const {
    return numbers.empty() ? 0 : strips_before(numbers.end, direction) - strips_before(numbers.begin, direction);
  }
  /// strips_before for all directions at once, which share the few sums along each axis.
  std::vector<Index> received_before(Index number) const { return strip_sums(number, false); }
  /// The same for the strips that earlier tiles give.
  std::vector<Index> given_before(Index number) const { return strip_sums(number, true); }
  /// The tiles of other ranks that get a strip from this one's.
  Range receivers(int rank, Direction const& direction) const;

  /// The cores of these tiles, as at most five boxes of the video.
  std::vector<Box> cores(Range numbers) const;
  /// At most five boxes of z, such that each of these tiles lies within one.
  std::vector<Box> latents(Range numbers) const;
  /// The distinct shapes [B, C, t, h, w] of these tiles.
  std::vector<Shape> tile_shapes(Range numbers) const;

 private:
  using TileRanges = std::array<Range, 3>;

  void find_directions();
  void require_worthwhile_strips(int ranks) const;
  void balance(int ranks);
  std::vector<TileRanges> as_ranges(Range numbers) const;
  Index window_bound(Direction const& direction) const;
  /// The sum over earlier tiles of a product of one length for each axis, from the running sums `before(axis, tile)`
  /// of those lengths, and their totals.
  template <class Before>
  Index sum_before(Index number, Triple const& totals, Before const& before) const;
  Index load_before(Index number) const;
  std::vector<Index> strip_sums(Index number, bool given) const;

  Tiling tiling_;
  /// The axes from slowest to fastest, and by axis the step in number from one tile to the next.
  std::array<int, 3> order_{0, 1, 2};
  Triple steps_{};
  Triple decoded_lengths_{};
  std::vector<Direction> directions_;
  Index longest_lag_ = 0;
  std::vector<Index> cuts_;
};

}  // namespace shardops::tiled
