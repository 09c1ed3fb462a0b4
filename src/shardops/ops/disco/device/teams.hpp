#pragma once

// What the kernels that filter have in common.

#include "shardops/exec/team.hpp"

namespace shardops::disco {

constexpr int team_threads = 128;

/// How many planes a thread filters at once, for its sums to fit its registers.
constexpr int planes_per_set(Index real_bytes, int filters) { return real_bytes * filters > 40 ? 2 : 4; }

/// Keeps a pointer to device memory in registers. The compiler would else work it out again in each turn of a loop.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION T* hoisted(T* pointer) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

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
    auto const count = static_cast<int>(clamped<Index>(planes.size(), 0, Most));
    if (side(flags, 0) == 0) return direct ? (1U << count) - 1 : 0;
    int own = static_cast<int>(planes.begin) / unit;
    int rest = static_cast<int>(planes.begin) - own * unit;
    unsigned bits = 0;
    for (int c = 0; c < Most; ++c) {
      if (c < count && (flags(own, row) != 0) == direct) bits |= 1U << c;
      if (++rest == unit) rest = 0, ++own;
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

  /// Calls `write(c, k, value)` for the same place as `first` in each `wanted` plane c and each filter k of a block.
  template <int Planes, int Filters, class Value, class Write>
  KOKKOS_FORCEINLINE_FUNCTION void store(Value* first, unsigned wanted, Index first_filter, Write const& write) const {
    auto const filters = static_cast<int>(side(values, 1) - first_filter);
    Index const step = side(values, 2) * side(values, 3) * Index{sizeof(To)} / Index{sizeof(Value)};
    for (int c = 0; c < Planes; ++c) {
      if ((wanted >> c & 1U) == 0) continue;
      Value* target = first + c * side(values, 1) * step;
      for (int k = 0; k < Filters; ++k, target = hoisted(target + step)) {
        if (k < filters) write(c, k, *target);
      }
    }
  }
};

}  // namespace shardops::disco
