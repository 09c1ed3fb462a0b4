#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/ops/conv3d/plan/schedule.hpp"

namespace shardops::conv3d {

/// Adds up the ranks' partial results a slab at a time: a reduce-scatter, and for a replicated y an all-gather. Both
/// travel while the next slabs are computed. Each value is summed once, in rank order, so all ranks get the same bits.
template <class R>
class PartialSums {
 public:
  /// `schedule` outlives it. `bias` has every output channel, or is null.
  PartialSums(Schedule const& schedule, int rank, Kernel kernel, R const* bias);

  /// Collective. `compute` writes this rank's partial result for a slab; a rank without input channels is not asked.
  void run(Space const& space, Comm const& comm, FunctionRef<void(Patch const&, Block<R> const&)> compute,
           Block<R> const& y) const;

 private:
  Transfer start_scatter(Space const& space, Comm const& comm, R const* partial, Index positions) const;
  Transfer start_gather(Space const& space, Comm const& comm, Index positions) const;
  /// Moves the sums of a slab to y, with the bias.
  void place(Space const& space, Patch const& slab, Block<R> const& y) const;

  Schedule const& schedule_;
  int rank_;
  Kernel kernel_;
  Buffer<R> bias_;
  /// Two slabs: one is sent while the other is computed.
  Buffer<R> partials_;
  Buffer<R> incoming_;
  Buffer<R> sums_;
};

}  // namespace shardops::conv3d
