// Random ways to spread a convolution over ranks.
#pragma once

#include "conv3d/plain.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::test {

using Partition = Conv3dPartition;

inline constexpr Partition partitions[] = {Partition::input_channels,
                                           Partition::input_channels_scattered,
                                           Partition::output_channels,
                                           Partition::frames,
                                           Partition::rows,
                                           Partition::columns};

using Replicas = std::vector<Conv3dReplica>;

/// A rank's place among replicas that split their tensors at random.
struct Place {
  conv3d::Split split;
  int rank;
  Range samples;
  /// Its part of the channels that are split, and of T, H and W.
  Range channels;
  std::array<Range, 3> sides;
};

Place random_place(Convolution const& problem, Replicas const& replicas, int rank, Random& random);
Place random_place(Convolution const& problem, Partition partition, Random& random);

/// The ranks' factors, each along any axis.
Conv3dReplica random_blocks(int ranks, Index samples, Random& random);

/// Replicas of any size and partition.
Replicas random_replicas(Index batch, Random& random);

/// A rank's boxes of x, as [B, groups, C / groups, T, H, W], and of the weight.
struct ShardBoxes {
  Shape grouped;
  Box x, weight;
};

ShardBoxes boxes_of(Convolution const& problem, Place const& place, bool only_own_groups);

/// A rank's operands, as a convolution's.
Convolution shard_of(Convolution const& problem, Place const& place, bool only_own_groups);

}  // namespace shardops::test
