#pragma once

// What differs between Kokkos 3.4, 4 and 5, and between back ends.

#include <Kokkos_Core.hpp>

namespace shardops {

constexpr int kokkos_version = KOKKOS_VERSION;

#if KOKKOS_VERSION >= 40000
using PinnedMemory = Kokkos::SharedHostPinnedSpace;
#elif defined(KOKKOS_ENABLE_CUDA)
using PinnedMemory = Kokkos::CudaHostPinnedSpace;
#elif defined(KOKKOS_ENABLE_HIP)
using PinnedMemory = Kokkos::Experimental::HIPHostPinnedSpace;
#else
using PinnedMemory = Kokkos::HostSpace;
#endif

/// Starts Kokkos from its environment variables. `threads` counts where it is positive, and `device` where it is not
/// negative.
inline void initialize_kokkos(int threads, int device) {
#if KOKKOS_VERSION >= 30700
  Kokkos::InitializationSettings settings;
  settings.set_disable_warnings(true);
  if (threads > 0) settings.set_num_threads(threads);
  if (device >= 0) settings.set_device_id(device);
#else
  Kokkos::InitArguments settings;
  settings.disable_warnings = true;
  if (threads > 0) settings.num_threads = threads;
  settings.device_id = device;
#endif
  Kokkos::initialize(settings);
}

}  // namespace shardops
