#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/ops/conv3d/local_kernel.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::conv3d {

/// Collective within a replica. Gives every rank the whole of a slab [channel][position], of which each has the part
/// that it sums.
template <class V>
Transfer start_all_gather(Space const& space, Comm const& comm, Decomposition const& decomposition, int first_rank,
                          V* slab, Index positions) {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  int const rank = comm.rank() - first_rank;
  Range const own = decomposition.summed_by(rank, positions);
  for (int peer = 0; peer < decomposition.ranks(); ++peer) {
    if (peer == rank) continue;
    Range const theirs = decomposition.summed_by(peer, positions);
    sends.emplace_back(first_rank + peer, slab + own.begin, own.size());
    receives.emplace_back(first_rank + peer, slab + theirs.begin, theirs.size());
  }
  return comm.start(space, sends, receives);
}

/// Adds up the ranks' partial results a slab at a time: a reduce-scatter, and for a replicated y an all-gather. Both
/// travel while the next slabs are computed. Each value is summed once, in rank order, so all ranks get the same bits.
template <class R>
class PartialSums {
 public:
  /// `decomposition` outlives it, and counts its ranks, as `rank` does, from the Comm's `first_rank`.
  PartialSums(Decomposition const& decomposition, int first_rank, int rank, Kernel kernel);

  /// `bias` has every output channel, or is empty.
  void set_bias(Space const& space, In<R, 1> bias) const {
    bias_.set(space, bias, decomposition_.output_channels(rank_).begin);
  }

  /// Collective. `compute` writes this rank's partial result for a slab; a rank without input channels is not asked.
  void run(Space const& space, Comm const& comm, FunctionRef<void(Patch const&, Subtensor<R> const&)> compute,
           Subtensor<R> const& y, Activation activation) const;

 private:
  Transfer start_scatter(Space const& space, Comm const& comm, R const* partial, Index positions) const;
  /// Moves the sums of a slab to y, with the bias and the activation.
  void store(Space const& space, Patch const& slab, Subtensor<R> const& y, Activation activation) const;

  Decomposition const& decomposition_;
  int first_rank_;
  int rank_;
  Kernel kernel_;
  Bias<R> bias_;
  /// Two slabs: one is sent while the other is computed.
  Buffer<R> partials_;
  Buffer<R> incoming_;
  Buffer<R> sums_;
};

}  // namespace shardops::conv3d
