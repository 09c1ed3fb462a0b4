#pragma once

namespace shardops::run {

/// MPI and Kokkos, from start to finish. Each rank takes the GPU that its place on its node gives it.
class Runtime {
 public:
  Runtime();
  Runtime(Runtime const&) = delete;
  Runtime& operator=(Runtime const&) = delete;
  ~Runtime();
};

/// Applies SHARDOPS_SIMD. Throws InputError for a bad value.
void limit_simd_from_environment();

}  // namespace shardops::run
