#pragma once

// For a program that lends the library its threads and streams, such as a Python interpreter. It makes one call at a
// time.

#include <cstdint>

#include "shardops/exec/space.hpp"

namespace shardops {

/// Starts Kokkos, and leaves OpenMP's own thread count as it was.
void start_embedded(int threads, int device);

/// Lets this thread, which need not be the one that started Kokkos, make calls. host_for then has so many workers, and
/// plans that were made with another count must not run.
void enter_embedded(int threads);

/// The GPU that this thread has selected, or -1 in a host build. Throws RunError.
int current_device();

/// The instance for a CUDA or HIP stream. A host build has just one.
Space space_on_stream(std::uintptr_t stream);

}  // namespace shardops
