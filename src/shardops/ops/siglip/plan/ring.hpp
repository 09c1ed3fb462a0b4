#pragma once

// Which text rows are where, and when. Half of each rank's text travels up the ring of ranks and half travels down, so
// that both directions of every link are busy. A shard too large for the buffers goes round in several laps.

#include <array>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops::siglip {

/// What a rank adds to its own number to get the next one, in each of the two directions.
constexpr std::array<int, 2> directions{1, -1};

/// The rows of a shard that travel in direction number `way`.
Range half_of(Index rows, int way);

/// The most rows of one direction in one lap, when `most_rows` are cut into parts of at most `limit`.
Index chunk_rows(Index most_rows, Index limit);

/// Text rows of one rank that travel together.
struct Chunk {
  /// In the owner's shard.
  Range rows;
  /// Where they lie in a buffer, which has the two directions' chunks end to end.
  Index offset = 0;
};
using Chunks = std::array<Chunk, 2>;

inline Index total_rows(Chunks const& chunks) { return chunks[1].offset + chunks[1].rows.size(); }

/// The ring as one rank sees it. At each step it holds two chunks, one from either side.
class Ring {
 public:
  /// `rows` has every rank's count, and a chunk has at most `chunk_limit`.
  Ring(std::vector<Index> rows, int rank, Index chunk_limit);

  Index steps() const { return laps_ * (ranks() - 1); }
  /// Whether the chunks of this step come straight from their owners.
  bool starts_lap(Index step) const { return hops(step) == 1; }
  /// Whether their next stop is their owners.
  bool ends_lap(Index step) const { return hops(step) == ranks() - 1; }

  int next(int way) const { return away(directions[way]); }
  int previous(int way) const { return away(-directions[way]); }

  Chunks received(Index step) const { return chunks(step, hops(step)); }
  /// This rank's own rows that travel in the lap of this step.
  Chunks own(Index step) const { return chunks(step, 0); }

 private:
  Index ranks() const { return static_cast<Index>(rows_.size()); }
  Index hops(Index step) const { return step % (ranks() - 1) + 1; }
  int away(Index places) const { return static_cast<int>((rank_ + places + ranks()) % ranks()); }
  Chunks chunks(Index step, Index hops) const;

  std::vector<Index> rows_;
  int rank_;
  Index laps_ = 0;
};

/// The rows that a rank sends in one run.
struct RowsSent {
  Index text = 0;
  Index gradient = 0;
};

/// For `all_rows` split evenly.
RowsSent rows_sent(Index all_rows, int ranks, int rank);

}  // namespace shardops::siglip
