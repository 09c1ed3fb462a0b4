#pragma once

// What the node gives a rank.

#include <optional>
#include <string>
#include <vector>

#include "shardops/core/group.hpp"
#include "shardops/run/forecast.hpp"

namespace shardops::run {

/// One of `ranks` equal shares of the GPU's free memory. In a host build, or where there is no GPU, of this node's
/// memory, or of its cgroup's if that is less. It needs neither MPI nor Kokkos.
MemoryLimit memory_share(int ranks);

/// Collective over the ranks of one node. A rank's share of the memory that holds its tensors.
MemoryLimit memory_share(Group const& node);

/// The most that this process has held: resident memory, or in a GPU build its buffers on the device.
Index peak_memory_bytes();

/// Collective over the ranks of one node, before Kokkos starts. How many threads a rank should take if it shares
/// its cores with others and the user has not said, or if it would have more than Kokkos can take.
std::optional<int> default_threads(Group const& node);

/// Collective over the ranks of one node. What will make the job slow, each with its cure.
std::vector<std::string> speed_warnings(Group const& node);

}  // namespace shardops::run
