#pragma once

// What the kernels that filter have in common.

#include "shardops/exec/team.hpp"

namespace shardops::disco {

constexpr int team_threads = 128;

/// Scratch memory that is aligned for vector loads, which Kokkos 3's views are not.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION T* aligned_scratch(Team const& team, int count) {
  auto* const memory = static_cast<T*>(team.team_scratch(0).get_shmem_aligned(count * sizeof(T), 16));
#ifdef __CUDA_ARCH__
  // Without it, loads take 64-bit addresses of any kind of memory.
  __builtin_assume(__isShared(memory));
#endif
  return memory;
}

template <class T>
constexpr Index aligned_scratch_bytes(Index count) {
  return count * Index{sizeof(T)} + 16;
}

/// Which output rows are summed directly, and not in Fourier space.
struct DirectRows {
  /// [units, rows]. Without any, all are direct.
  Out<int, 2> flags;
  /// The planes that share a flag, as they are added up later.
  int unit = 1;

  KOKKOS_FORCEINLINE_FUNCTION bool operator()(Index plane, Index row) const {
    return side(flags, 0) == 0 || flags(static_cast<int>(plane) / unit, row) != 0;
  }

  /// A bit for each of the planes, up to `Most`, whose flag is `direct`.
  template <int Most>
  KOKKOS_FORCEINLINE_FUNCTION unsigned mask(Range planes, Index row, bool direct) const {
    unsigned bits = 0;
    for (int c = 0; c < Most; ++c) {
      if (c < planes.size() && (*this)(planes.begin + c, row) == direct) bits |= 1U << c;
    }
    return bits;
  }
};

/// Where the filters put a band of output rows.
template <class To>
struct Band {
  /// [planes, filters, rows, pitch]
  Out<To, 4> values;
  /// Counted from the rank's first.
  Index first_row;
  DirectRows direct;
};

}  // namespace shardops::disco
