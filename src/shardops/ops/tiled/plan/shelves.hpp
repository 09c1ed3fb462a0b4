#pragma once

#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/tiled/plan/schedule.hpp"

namespace shardops::tiled {

/// Where in one block of memory a rank keeps each strip, from the decoding of its tile to its blending or sending.
///
/// A rank's first tiles may need strips of other ranks, which come when all have decoded; they wait, each with room of
/// its own. The rest share a ring for each direction. Neither grows with the slowest axis of the tile grid.
class Shelves {
 public:
  /// It must not outlive the schedule.
  Shelves(Schedule const& schedule, int rank);

  /// The tiles that are blended after the exchange.
  Range waiting() const { return waiting_; }
  /// In elements.
  Index size() const { return size_; }
  /// Of the strip that the tile with this number gets from `directions()[direction]`.
  Index offset(std::size_t direction, Index number) const;

 private:
  struct Shelf {
    /// Where it starts, and the elements of the waiting tiles' strips and of the ring.
    Index first, waiting, ring;
  };

  /// The first tile that does not wait and gets its strip from this rank.
  Index first_passing(Direction const& direction) const {
    return greater(waiting_.end, waiting_.begin + direction.lag);
  }

  Schedule const* schedule_;
  Range waiting_;
  std::vector<Shelf> shelves_;
  Index size_ = 0;
};

/// The elements of a rank's buffers, other than its shelves.
struct StitchSizes {
  StitchSizes(Schedule const& schedule, int rank);

  Index tile = 0;
  Index decoded = 0;
  /// Of the tables of weights, by axis: one row, padded, and how many rows.
  Triple table_row{};
  Triple table_rows{};
  /// Two cores on their way between ranks that replicate the video.
  Index relay_bytes = 0;
};

/// What blending decoded tiles costs a rank, without the decoder's own memory.
Cost stitch_cost(Schedule const& schedule, int rank);

}  // namespace shardops::tiled
