#pragma once

// The implicit GEMM of a direct convolution: lanes are neighbouring positions, and weights are broadcast.

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// sums[o][i] (+)= the sum over k of weight(o, k) * x[offsets[k] + i], for `vectors` vectors of positions i.
template <class R>
struct Stencil {
  R const* x;
  Index const* offsets;
  Index depth;
  /// Panels of DirectKernel::panel outputs, the last perhaps of fewer, each [depth][its outputs].
  R const* weights;
  Index outputs;
  /// Aligned, as is `sums_pitch`.
  R* sums;
  Index sums_pitch;
  Index vectors;
  bool accumulate;
};

template <class R>
struct DirectKernel {
  Index panel;
  void (*apply)(Stencil<R> const& stencil);
};

template <class R>
DirectKernel<R> direct_kernel();

}  // namespace shardops::simd
