#pragma once

// For layers with little arithmetic for each value: kernels that read x and write y where they lie.

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops::simd {

/// Some rows of one frame of y, from a filter with three taps along H. It needs a vector's worth of columns.
template <class T>
struct DepthwiseFrame {
  /// [taps along T][y.rows + 2]: where x has the first of the columns `held`.
  T const* const* rows;
  Range held;
  /// Beyond those columns: the nearest, or else zeros.
  bool replicate;
  /// [taps along T][3][taps along W]
  Real<T> const* weights;
  Index frame_taps, row_taps;
  /// The column that y's first reads, and from there to the next tap's.
  Index first_column, dilation;
  Real<T> bias;
  Matrix<Real<T>> y;
  /// Two places, and the bytes from each to memory that is fetched on the way, as much as y has.
  void const* here[2];
  Index ahead[2];
};

/// The outputs of a panel of weights.
constexpr Index pointwise_panel = 6;
/// The columns of x that are copied together: a multiple of any tile.
constexpr Index pointwise_strip = 128;

/// y = weights * x + bias, where a row is a channel. It needs `tile` columns.
template <class T>
struct PointwiseRun {
  Matrix<T const> x;
  /// [panel][input][output of the panel], padded.
  Real<T> const* weights;
  Real<T> const* bias;
  Matrix<Real<T>> y;
  /// Aligned, for two strips of x.
  Real<T>* scratch;
};

template <class T>
struct InPlaceKernels {
  void (*depthwise)(DepthwiseFrame<T> const& frame);
  void (*pointwise)(PointwiseRun<T> const& run);
  Index tile;
};

template <class T>
InPlaceKernels<T> in_place_kernels();

}  // namespace shardops::simd
