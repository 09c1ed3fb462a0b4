#pragma once

#include "shardops/ops/tiled/sample_tables.hpp"

namespace shardops::simd {

/// Rows and tables, but not z and the video, must have this many spare elements after their end.
constexpr Index row_padding = 16;

/// Columns whose taps rise by at most one from each to the next. Those before `fade_end` are faded in.
struct ColumnRun {
  Index begin;
  Index fade_end;
  Index end;
};

/// A row with its padding, and a whole number of vectors long.
constexpr Index padded_row(Index count) { return round_up(count, row_padding) + row_padding; }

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
  /// trilinear_scratch elements, aligned to 64 bytes.
  R* scratch;
  /// Where the first row goes; the others follow it.
  void* video;
  Element video_type;
  /// For a video that no cache would hold.
  bool past_cache;
};

/// A row of z, two enlarged rows for each of four tiles, and a row on its way out with the end of the one before.
constexpr Index trilinear_scratch(Index latent_width, Index width) {
  return padded_row(latent_width) + 9 * padded_row(width) + 2 * row_padding;
}

/// The row kernels of tiled decoding, for float or double.
template <class R>
struct TiledRowKernels {
  void (*trilinear)(TrilinearRows<R> const& job);
  /// cross_faded, in place. The weights have one value for each column if `by_column`, and else one for all.
  void (*cross_fade)(R* row, R const* strip, Index count, R const* rise, R const* fall, bool by_column, bool rounds);
  /// running_mean, in place, with the weights `scale * weight[i]` and the totals `base + scale * total[i]`.
  void (*add_to_mean)(R* row, R const* strip, Index count, R scale, R base, R const* weight, R const* total);
  /// Rounds into `to`, from its element `first` on.
  void (*store)(R const* values, Index count, Element element, void* to, Index first);
};

template <class R>
TiledRowKernels<R> tiled_row_kernels();
template <>
TiledRowKernels<float> tiled_row_kernels();
template <>
TiledRowKernels<double> tiled_row_kernels();

}  // namespace shardops::simd
