#pragma once

#include <optional>

#include "shardops/ops/conv3d/dist/halo_exchange.hpp"
#include "shardops/ops/conv3d/dist/own_replica.hpp"
#include "shardops/ops/conv3d/dist/partial_sums.hpp"

namespace shardops::conv3d {

/// One rank's share of a convolution.
template <class T>
struct ForwardPass {
  using R = Real<T>;

  struct Part {
    Piece piece;
    LocalKernel<T> local;
  };

  /// `own_channels` are those of this rank's x.
  ForwardPass(Space const& space, Comm ranks, OwnReplica const& replica, Index own_channels,
              Conv3dOptions const& options);
  ForwardPass(ForwardPass const&) = delete;
  ForwardPass& operator=(ForwardPass const&) = delete;

  /// Collective.
  void run(Space const& space, Subtensor<T const> const& x, Subtensor<R> const& y, Activation activation,
           Progress& progress) const;

  /// Collective, where ranks have blocks. Computes the slab of a round, if there is a `y`, and returns what that reads.
  HaloedInput<T> run_round(Space const& space, Subtensor<T const> const& x, Subtensor<R> const* y, Index round,
                           Activation activation, Progress& progress) const;

  /// Of this rank's x and y.
  Range inputs_of(Piece const& piece) const;
  static Range outputs_of(Piece const& piece);

  Comm comm;
  int first_rank;
  /// Within the replica, which is all that `decomposition` knows.
  int rank;
  Decomposition decomposition;
  /// The group that this rank's x begins with.
  Index first_group = 0;
  Kernel form;
  std::optional<PartialSums<R>> sums;
  std::optional<HaloExchange<T>> halos;
  std::vector<Part> parts;
  /// The backward pass borrows it too.
  Buffer<char> workspace;

 private:
  void compute(Space const& space, HaloedInput<T> const& x, Subtensor<R> const& y, Patch const& patch,
               Activation activation, Progress& progress) const;
};

}  // namespace shardops::conv3d
