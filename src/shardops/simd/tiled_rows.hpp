#pragma once

#include "shardops/simd/tiled_tables.hpp"

namespace shardops::simd {

/// Rows and tables, but not z and the video, must have this many spare elements after their end.
constexpr Index row_padding = 16;

/// Columns whose taps rise by at most one from each to the next. Those before `fade_end` are faded in.
struct ColumnRun {
  Index begin;
  Index fade_end;
  Index end;
};

/// Some rows of one frame of a trilinear video.
template <class R>
struct TrilinearRows {
  TrilinearTables<R> const* tables;
  ColumnRun const* runs;
  Index run_count;
  /// The [T, H, W] of z, in R or bfloat16.
  void const* plane;
  Element plane_type;
  Index frame;
  Range rows;
  /// Scratch: two padded rows of z, and a row of the video.
  R* latent;
  R* strip;
  /// The rows, end to end and not yet rounded.
  R* out;
};

/// The row kernels of tiled decoding, for float or double.
template <class R>
struct TiledRowKernels {
  void (*trilinear)(TrilinearRows<R> const& job);
  /// cross_faded, in place. The weights have one value for each column if `by_column`, and else one for all.
  void (*cross_fade)(R* row, R const* strip, Index count, R const* rise, R const* fall, bool by_column, bool rounds);
  /// running_mean, in place, with the weights `scale * weight[i]` and the totals `base + scale * total[i]`.
  void (*add_to_mean)(R* row, R const* strip, Index count, R scale, R base, R const* weight, R const* total);
  /// Rounds into the video from its element `first` on; with `past_cache`, for a video that no cache would hold.
  void (*store)(R const* values, Index count, Element element, void* video, Index first, bool past_cache);
  /// Shows other threads what this one has stored past the cache.
  void (*flush)();
};

template <class R>
TiledRowKernels<R> tiled_row_kernels();
template <>
TiledRowKernels<float> tiled_row_kernels();
template <>
TiledRowKernels<double> tiled_row_kernels();

}  // namespace shardops::simd
