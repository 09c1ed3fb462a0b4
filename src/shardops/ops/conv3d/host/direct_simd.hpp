#pragma once

// The implicit GEMM of a direct convolution: lanes are neighbouring positions, and weights are broadcast.

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// Rows of memory that will be needed soon. A kernel fetches a few lines of them between its tiles. All is in bytes.
struct RowsAhead {
  char const* first = nullptr;
  Index counts[3] = {};
  Index strides[3] = {};
  Index length = 0;
};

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
  RowsAhead ahead[2];
};

/// For so few outputs that a Stencil would wait for its loads. The kernel has three taps along H, on adjacent rows,
/// so that each vector of x that is loaded serves three rows of sums. Offsets and weights are in the order of the taps.
template <class R>
struct RowStencil {
  /// Its `vectors` are those of one row.
  Stencil<R> stencil;
  Index rows;
  Index x_row_pitch;
  Index sums_row_pitch;
  Index taps_in_row;
};

constexpr Index most_row_stencil_outputs = 3;

template <class R>
struct DirectKernel {
  Index panel;
  void (*apply)(Stencil<R> const& stencil);
  void (*apply_by_rows)(RowStencil<R> const& work);
};

template <class R>
DirectKernel<R> direct_kernel();

}  // namespace shardops::simd
