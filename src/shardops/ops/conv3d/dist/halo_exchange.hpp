#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/conv3d/operands.hpp"
#include "shardops/ops/conv3d/plan/block_grid.hpp"

namespace shardops::conv3d {

/// Fetches the parts of x that a rank's outputs read and other ranks hold, from however many of them. Edges and corners
/// come straight from their holders.
template <class T>
class HaloExchange {
 public:
  /// `blocks` outlives it, and counts its ranks, as `rank` does, from the Comm's `first_rank`.
  HaloExchange(BlockGrid const& blocks, int first_rank, int rank);

  BlockGrid const& blocks() const { return blocks_; }

  /// Collective. Starts the halos of a round on their way.
  [[nodiscard]] Transfer start(Space const& space, Comm const& comm, Subtensor<T const> const& own, Index round) const;

  /// Once they have come, returns what the rank's slab reads, which lasts until the next round starts.
  HaloedInput<T> assemble(Space const& space, Subtensor<T const> const& own, Index round) const;

 private:
  void copy_overlap(Space const& space, T* to, Patch const& to_patch, T const* from, Patch const& from_patch) const;

  BlockGrid const& blocks_;
  int first_rank_;
  int rank_;
  Buffer<T> outgoing_;
  Buffer<T> incoming_;
  Buffer<T> assembled_;
};

}  // namespace shardops::conv3d
