#pragma once

// How the ranks check their arguments against each other's, and piece the whole tensors' shapes together.

#include "shardops/core/group.hpp"
#include "shardops/ops/conv3d/plan/partition.hpp"

namespace shardops::conv3d {

struct OwnReplica {
  int first_rank = 0;
  Range samples;
  /// Of all its ranks together.
  Shape x_shape;
  Shape weight_shape;
  Split split;
};

/// Collective. The replicas that a partition of all ranks stands for. `x` is the shape of this rank's shard.
std::vector<Conv3dReplica> replicas_of(Group const& group, Conv3dPartition partition, Shape const& x);

/// Collective. `x` and `weight` are the shapes of this rank's shards. Throws InputError on every rank.
OwnReplica find_own_replica(Group const& group, std::vector<Conv3dReplica> const& replicas, Shape const& x,
                            Shape const& weight, Conv3dOptions const& options);

}  // namespace shardops::conv3d
