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

/// Starts Kokkos from its environment variables. A GPU build takes the device numbered `device`.
inline void initialize_kokkos([[maybe_unused]] int device) {
#if KOKKOS_VERSION >= 30700
  Kokkos::InitializationSettings settings;
  settings.set_disable_warnings(true);
  if (device >= 0) settings.set_device_id(device);
#else
  Kokkos::InitArguments settings;
  settings.disable_warnings = true;
  settings.device_id = device;
#endif
  Kokkos::initialize(settings);
}

}  // namespace shardops
