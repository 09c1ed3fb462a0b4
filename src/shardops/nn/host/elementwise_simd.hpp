#pragma once

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// Of some values, each times `unit`: their mean, and the sum of their squared distances from it.
struct Moments {
  /// The mean is their sum, so that it keeps the digits of a small spread far from 0. `centre` fits the values' type.
  double centre = 0, offset = 0;
  double squares = 0;
  /// A power of two.
  double unit = 1;
};

/// y = ((x * unit - centre) * scale + shift) * gain + bias. The last two are 1 and 0 unless merging them into
/// the two before would overflow or underflow.
template <class R>
struct Affine {
  R unit = 1, centre = 0, scale = 1, shift = 0, gain = 1, bias = 0;
};

/// The elementwise kernels of a decoder's layers, for float or double. An output may be an input, but for `repeat`.
template <class R>
struct LayerKernels {
  /// For a few thousand values, which it reads twice.
  Moments (*moments)(R const* x, Index count, R unit);
  /// The map, and then with `silu` y / (1 + exp(-y)).
  void (*affine)(R const* x, Index count, Affine<R> map, bool silu, R* y);
  void (*add)(R const* a, R const* b, Index count, R* y);
  /// Writes each value `times` times.
  void (*repeat)(R const* x, Index count, Index times, R* y);
};

template <class R>
LayerKernels<R> layer_kernels();

}  // namespace shardops::simd
