#pragma once

// How a thread of a device kernel moves many values with few instructions.

#include <cstdint>

#include "shardops/ops/conv3d/operands.hpp"

// An array stays in registers only if the loops that index it are unrolled.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define SHARDOPS_UNROLLED _Pragma("unroll")
#define SHARDOPS_ROLLED _Pragma("unroll 1")
#else
#define SHARDOPS_UNROLLED
#define SHARDOPS_ROLLED
#endif

namespace shardops::conv3d {

/// Adjacent values that move in one access.
template <class T, int Count>
struct alignas(lesser<std::size_t>(sizeof(T) * Count, 16)) Run {
  T values[Count];
};

/// Without an activation it costs one test.
template <class R, int Count>
KOKKOS_FORCEINLINE_FUNCTION void activate_all(Activation activation, R (&values)[Count]) {
  if (activation == Activation::none) return;
  SHARDOPS_UNROLLED
  for (R& value : values) value = activated(activation, value);
}

/// Writes as much of the run as there is `room` for, at any alignment.
template <class T, int Count>
KOKKOS_FORCEINLINE_FUNCTION void store_run(T* to, Run<T, Count> const& run, Index room) {
  if (room >= Count && reinterpret_cast<std::uintptr_t>(to) % alignof(Run<T, Count>) == 0) {
    *reinterpret_cast<Run<T, Count>*>(to) = run;
    return;
  }
  SHARDOPS_UNROLLED
  for (int i = 0; i < Count; ++i) {
    if (i < room) to[i] = run.values[i];
  }
}

/// The samples of a frame that a 3 x 3 x 3 filter of stride 1 reads for a block of outputs. Padding is resolved once,
/// for all frames and channels. Samples that no output of the patch reads may be on another rank, and count as zeros.
template <int Rows, int Columns>
class Window {
 public:
  /// `corner` is the block's first output.
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION Window(Operands<T> const& operands, Position const& corner)
      : corner_(corner), is_own_(operands.x.own.stride(2) < -Index{absent}) {
    SHARDOPS_UNROLLED
    for (int i = 0; i < Rows; ++i) rows_[i] = offset<1>(operands, corner.h + i, operands.x.own.stride(3));
    SHARDOPS_UNROLLED
    for (int j = 0; j < Columns; ++j) columns_[j] = offset<2>(operands, corner.w + j, 1);
  }

  /// `frame` counts from the first that the block reads.
  template <class T>
  KOKKOS_FORCEINLINE_FUNCTION void load(Operands<T> const& operands, Index channel, Index frame,
                                        Real<T> (&values)[Rows * Columns]) const {
    Subtensor<T const> const& own = operands.x.own;
    Index const t = source<0>(operands, corner_.t + frame);
    if (is_own_ && (t < 0 || own.held(0).contains(t))) {
      T const* const first =
          own.address(channel, {corner_.batch, greater(t, own.origin.t), own.origin.h, own.origin.w});
      bool const has_frame = t >= 0;
      SHARDOPS_UNROLLED
      for (int k = 0; k < Rows * Columns; ++k) {
        int const at = rows_[k / Columns] + columns_[k % Columns];
        values[k] = has_frame && at >= 0 ? static_cast<Real<T>>(first[at]) : 0;
      }
      return;
    }
    // Blocks beside a halo are few, and this keeps their code short.
    Real<T> found[Rows * Columns];
    SHARDOPS_ROLLED
    for (int k = 0; k < Rows * Columns; ++k) {
      Position const p{corner_.batch, t, source<1>(operands, corner_.h + k / Columns),
                       source<2>(operands, corner_.w + k % Columns)};
      found[k] = p.t < 0 || p.h < 0 || p.w < 0
                     ? T{}
                     : operands.x.with_holder(p, [&](Subtensor<T const> const& holder) { return holder(channel, p); });
    }
    SHARDOPS_UNROLLED
    for (int k = 0; k < Rows * Columns; ++k) values[k] = found[k];
  }

 private:
  static constexpr int absent = -(1 << 30);

  /// Where in x the first sample of an output comes from, or -1 for a zero.
  template <int Along, class T>
  KOKKOS_FORCEINLINE_FUNCTION static Index source(Operands<T> const& operands, Index output) {
    Axis const& axis = operands.geometry.axes[Along];
    Index const sample = output - axis.padding;
    Index const inside = clamped<Index>(sample, 0, axis.input - 1);
    bool const is_read = output < operands.patch.sides[Along].end + 2;
    return is_read && (inside == sample || operands.geometry.replicate) ? inside : -1;
  }

  template <int Along, class T>
  KOKKOS_FORCEINLINE_FUNCTION int offset(Operands<T> const& operands, Index output, Index step) {
    Index const at = source<Along>(operands, output);
    Range const held = operands.x.own.held(Along);
    is_own_ = is_own_ && (at < 0 || held.contains(at));
    return at < 0 ? absent : static_cast<int>((at - held.begin) * step);
  }

  Position corner_;
  /// Whether the rank's own shard has all samples of a frame, at offsets that fit an int.
  bool is_own_;
  int rows_[Rows];
  int columns_[Columns];
};

}  // namespace shardops::conv3d
