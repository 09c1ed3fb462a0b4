#pragma once

#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

bool splits_input_channels(Conv3dPartition partition);

/// 0 for T, 1 for H and 2 for W; -1 for a partition by channels.
int split_axis(Conv3dPartition partition);

/// Each rank's even part of what `partition` splits.
std::vector<Range> even_shards(Geometry const& geometry, Conv3dPartition partition, int ranks);

/// The one of `choices` that should be fastest; the first of equals. It depends on nothing but its arguments.
Conv3dPartition cheapest_partition(Geometry const& geometry, int ranks, std::initializer_list<Conv3dPartition> choices);

}  // namespace shardops::conv3d
