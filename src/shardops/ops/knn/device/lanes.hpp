#pragma once

// How a few neighbouring threads of a GPU read and sum one row.

#include "shardops/exec/views.hpp"

namespace shardops::knn {

/// The threads that share a row: `Count` on a GPU, and one on a host. They must be consecutive items of a for_each or a
/// TeamThreadRange, from a multiple of `count`.
template <int Count>
struct Lanes {
#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
  static constexpr int count = Count;
#else
  static constexpr int count = 1;
#endif

  /// All of them make the call, and get the same bits.
  KOKKOS_FORCEINLINE_FUNCTION static double sum(double value) {
#if defined(__CUDA_ARCH__)
    unsigned const members = ~0U >> (32 - Count) << (threadIdx.y % 32 / Count * Count);
    for (int step = Count / 2; step > 0; step /= 2) value += __shfl_xor_sync(members, value, step);
#elif defined(__HIP_DEVICE_COMPILE__)
    for (int step = Count / 2; step > 0; step /= 2) value += __shfl_xor(value, step);
#endif
    return value;
  }
};

/// What a thread reads with one instruction.
template <class T>
struct alignas(16) Vector {
  static constexpr int size = 16 / sizeof(T);
  T values[size];

  /// `first` lies at a multiple of 16 bytes, in device memory that the launch does not write.
  KOKKOS_FORCEINLINE_FUNCTION static Vector load(T const& first) {
    Vector vector;
#ifdef __CUDA_ARCH__
    uint4 const words = __ldg(reinterpret_cast<uint4 const*>(&first));
    __builtin_memcpy(&vector, &words, sizeof vector);
#else
    __builtin_memcpy(&vector, __builtin_assume_aligned(&first, 16), sizeof vector);
#endif
    return vector;
  }
};

}  // namespace shardops::knn
