#pragma once

// Which gradients are sums over several ranks. Nothing here communicates.

#include "shardops/core/cost.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::conv3d {

/// Channels of x that several ranks of a replica hold, because they split the output channels.
struct SharedChannels {
  Range channels;
  std::vector<int> ranks;
};

/// Those of `rank`, given what each rank holds, in an order that all ranks can follow without a long chain of waits.
std::vector<SharedChannels> shared_channels(std::vector<Range> const& held, int rank);

/// Whether ranks hold the same weights but different parts of y.
bool sums_weights(std::vector<Conv3dReplica> const& replicas);

/// Of both sums, for `rank` of a replica, which is `world_rank` of all. `held` may be empty where nothing is shared.
Cost gradient_sums_cost(Decomposition const& decomposition, int rank, std::vector<Range> const& held,
                        bool has_weight_sum, int world_rank, int world_size);

}  // namespace shardops::conv3d
