#pragma once

#include <array>

namespace shardops {

/// The GPU that the process at this place on its node should take, or -1 in a host build. Call it before Kokkos
/// starts. Throws RunError where there is none.
int device_for(int rank_on_node);

/// Equal for the processes of one node that use the same GPU, however each numbers it.
using DeviceIdentity = std::array<char, 32>;
DeviceIdentity device_identity();

/// 0 in a host build.
double device_memory_bytes();

}  // namespace shardops
