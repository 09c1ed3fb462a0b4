#pragma once

#include "shardops/ops/conv3d/plan/geometry.hpp"

namespace shardops::conv3d {

bool splits_input_channels(Conv3dPartition partition);
/// Those or the output channels.
bool splits_channels(Conv3dPartition partition);

/// 0 for `frames`, 1 for `rows`, 2 for `columns`, and -1 for the others.
int split_axis(Conv3dPartition partition);

/// The parts of T, H and W.
std::array<int, 3> blocks_of(Conv3dReplica const& replica);

/// How a replica's ranks share its tensors.
struct Split {
  Conv3dPartition partition;
  /// Where channels are split, each rank's part of a group's input channels, or of the output channels.
  std::vector<Range> channels;
  /// Elsewhere, the parts of x along T, H and W.
  std::array<std::vector<Range>, 3> sides;
};

Split even_split(Geometry const& geometry, Conv3dReplica const& replica);

/// The size of a box with sides of `own` + `extra`, less that of one with sides of `own`.
double size_of_margin(std::array<double, 3> const& own, std::array<double, 3> const& extra);

/// The time of the replica's busiest rank, in multiply-adds. It depends on nothing but its arguments.
double estimate_time(Geometry geometry, Conv3dReplica const& replica);

}  // namespace shardops::conv3d
