#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/ops/conv3d/operands.hpp"
#include "shardops/ops/conv3d/plan/block_grid.hpp"

namespace shardops::conv3d {

/// Returns the gradients of a rank's halos to their owners, by the ways that the halos came.
template <class R>
class HaloGradients {
 public:
  /// As for a HaloExchange.
  HaloGradients(BlockGrid const& blocks, int first_rank, int rank);

  /// Collective. `compute` is given each halo of the round, and zeros to add its gradient to.
  [[nodiscard]] Transfer start(Space const& space, Comm const& comm, Index round,
                               FunctionRef<void(Patch const&, Subtensor<R> const&)> compute) const;

  /// Once that transfer is done, adds what came to the rank's own gradient, in the order of the ranks.
  void add_to(Space const& space, Subtensor<R> const& own, Index round) const;

 private:
  BlockGrid const& blocks_;
  int first_rank_;
  int rank_;
  Buffer<R> outgoing_;
  Buffer<R> incoming_;
};

}  // namespace shardops::conv3d
