#pragma once

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// The mean of some values, and the sum of their squared distances from it.
struct Moments {
  double mean = 0;
  double squares = 0;
};

/// The elementwise kernels of a decoder's layers, for float or double. An output may be an input, but for `repeat`.
template <class R>
struct LayerKernels {
  /// For a few thousand values, which it reads twice.
  Moments (*moments)(R const* x, Index count);
  /// y = (x - mean) * scale + shift, and then with `silu` y / (1 + exp(-y)).
  void (*affine)(R const* x, Index count, R mean, R scale, R shift, bool silu, R* y);
  void (*add)(R const* a, R const* b, Index count, R* y);
  /// Writes each value `times` times.
  void (*repeat)(R const* x, Index count, Index times, R* y);
};

template <class R>
LayerKernels<R> layer_kernels();

}  // namespace shardops::simd
