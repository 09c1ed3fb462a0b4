#pragma once

namespace shardops {

/// Which form of the hot kernels runs.
enum class Kernel {
  /// `simd` where the default execution space is a host, and `team` on a GPU.
  automatic,
  /// Cache-blocked vector code for hosts.
  simd,
  /// Shaped for GPUs. It runs on hosts too, slowly, which is how it is tested without one.
  team,
};

/// Whether views of the default execution space are in host memory.
bool runs_on_host();

/// `simd` or `team`. Throws InputError for `simd` in a GPU build.
Kernel resolve(Kernel kernel);

}  // namespace shardops
