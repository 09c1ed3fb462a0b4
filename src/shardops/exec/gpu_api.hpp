#pragma once

// One spelling for the CUDA and HIP runtimes: SHARDOPS_GPU(EventRecord). Undefined in a host build.

#include <string>

#include "shardops/core/error.hpp"
#include "shardops/exec/space.hpp"

#if defined(KOKKOS_ENABLE_CUDA)
#define SHARDOPS_GPU(name) cuda##name
#elif defined(KOKKOS_ENABLE_HIP)
#define SHARDOPS_GPU(name) hip##name
#endif

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
namespace shardops {

inline void check_gpu(SHARDOPS_GPU(Error_t) status, char const* what) {
  if (status != SHARDOPS_GPU(Success)) throw RunError(std::string(what) + ": " + SHARDOPS_GPU(GetErrorString)(status));
}

inline SHARDOPS_GPU(Stream_t) stream_of(Space const& space) {
#ifdef KOKKOS_ENABLE_CUDA
  return space.cuda_stream();
#else
  return space.hip_stream();
#endif
}

}  // namespace shardops
#endif
