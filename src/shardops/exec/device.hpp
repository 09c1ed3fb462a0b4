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

/// Kokkos does not report a kernel launch that the GPU refuses. The first call goes before one, and forgets what other
/// libraries have left behind; the second goes after it, and throws RunError.
void begin_launch();
void check_launch(char const* label);

}  // namespace shardops
