#pragma once

#include "shardops/exec/compat.hpp"

namespace shardops {

/// Whether Kokkos takes device memory from the stream-ordered allocator, as 4.2 to 4.4 do by default on CUDA.
/// GPU-aware MPIs cannot share that memory between processes, and fail on it.
#if defined(KOKKOS_ENABLE_IMPL_CUDA_MALLOC_ASYNC) || defined(KOKKOS_ENABLE_IMPL_HIP_MALLOC_ASYNC)
constexpr bool kokkos_pools_memory = true;
#else
constexpr bool kokkos_pools_memory = false;
#endif

}  // namespace shardops
