#pragma once

// How samples and ranks are dealt out to replicas. The choices depend on nothing but their arguments.

#include <map>
#include <tuple>
#include <vector>

#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::conv3d {

/// A slice of every group's input channels is so many boxes of x, and each is read on its own.
Index channel_slices(Geometry const& geometry);
constexpr Index most_channel_slices = Index{1} << 16;

/// A replica for each rank.
std::vector<Conv3dReplica> replicas_by_batch(Geometry const& geometry, int ranks);
/// One replica that splits T, H or W, or several of them, and the ranks that it cannot use.
std::vector<Conv3dReplica> replicas_by_space(Geometry const& geometry, int ranks);
/// See cheapest_conv3d_replicas.
std::vector<Conv3dReplica> cheapest_replicas(Geometry const& geometry, int ranks);

/// Replicas that each split their tensors evenly.
class EvenReplicas {
 public:
  EvenReplicas(Geometry whole, std::vector<Conv3dReplica> replicas, Element operand, Conv3dOptions const& options);
  EvenReplicas(EvenReplicas const&) = delete;
  EvenReplicas& operator=(EvenReplicas const&) = delete;

  std::vector<Conv3dReplica> const& list() const { return replicas_; }

  struct Place {
    Decomposition const& decomposition;
    /// Within the replica.
    int rank;
    Range samples;
  };
  Place place_of(int rank) const;

 private:
  struct Start {
    int rank;
    Index sample;
    Decomposition const* decomposition;
  };

  std::vector<Conv3dReplica> replicas_;
  std::vector<Start> starts_;
  /// Thousands of replicas are of only a few kinds.
  std::map<std::tuple<int, Index, Conv3dPartition, std::array<int, 3>>, Decomposition> kinds_;
};

}  // namespace shardops::conv3d
