#pragma once

// What there is to know of this process's GPU. All of it answers before Kokkos starts, and where there is no GPU.

#include <optional>
#include <string>
#include <vector>

namespace shardops {

/// None in a host build, or where no GPU answers.
std::optional<double> free_gpu_bytes();

/// "NVIDIA H100 80GB HBM3 (sm_90, 79.2 GiB)", or "none" and the reason.
std::string gpu_name();

/// The vendor's libraries that the program has loaded, with their versions.
std::vector<std::string> gpu_libraries();

}  // namespace shardops
