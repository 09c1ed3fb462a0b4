#pragma once

#include <vector>

#include "shardops/ops/tiled/plan/assignment.hpp"

namespace shardops::tiled {

/// Beyond so many tiles at once, launches no longer count.
constexpr Index most_stacked_tiles = 64;

/// Tiles of one shape, which are decoded together.
struct Stack {
  /// [tiles * B, C, t, h, w]
  Shape shape;
  std::vector<Index> numbers;
};

/// Those of a run of tiles.
std::vector<Stack> stacks_of(TileAssignment const& assignment, Range numbers);

/// Where in one block of memory a rank keeps each strip, from the decoding of its tile to its blending or sending.
///
/// A rank's first tiles may need strips of other ranks, which come when all have decoded; they wait, each with room of
/// its own. The rest share a ring for each direction. Neither grows with the slowest axis of the tile grid.
class StripLayout {
 public:
  /// It must not outlive the assignment. `largest_batch` is the decoder's.
  StripLayout(TileAssignment const& assignment, int rank, Index largest_batch = 0);

  /// The tiles that are blended after the exchange.
  Range waiting() const { return waiting_; }
  /// In elements.
  Index size() const { return size_; }
  /// The elements that go to other ranks.
  Index sent() const { return sent_; }
  /// Of the strip that the tile with this number gets from `directions()[direction]`.
  Index offset(std::size_t direction, Index number) const;

  /// How many tiles are decoded before they are blended.
  Index tiles_at_once = 1;
  /// The rank's other buffers: those tiles, and what they decode to.
  Index tile_size = 0, decoded_size = 0;

 private:
  struct Section {
    /// Where it starts, and the elements of the waiting tiles' strips and of the ring.
    Index first, waiting, ring;
  };

  /// The first tile that does not wait and gets its strip from this rank.
  Index first_passing(Direction const& direction) const {
    return greater(waiting_.end, waiting_.begin + direction.lag);
  }

  TileAssignment const* assignment_;
  Range waiting_;
  std::vector<Section> sections_;
  Index size_ = 0;
  Index sent_ = 0;
};

}  // namespace shardops::tiled
