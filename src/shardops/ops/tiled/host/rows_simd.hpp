#pragma once

#include <cstdint>

#include "shardops/ops/tiled/arithmetic.hpp"

namespace shardops::simd {

using tiled::row_padding;

/// For each sample along an axis of the video, the two latents that it lies between, and the share of the second.
template <class R>
struct Taps {
  std::int32_t const* low = nullptr;
  std::int32_t const* high = nullptr;
  R const* share = nullptr;
};

/// One axis of a trilinear video. The seamless blend needs only `own`.
template <class R>
struct TrilinearAxis {
  /// Whether the sample is faded in from the tile before.
  bool fades(Index sample) const { return fall != nullptr && fall[sample] > 0; }

  Taps<R> own;
  Taps<R> previous;
  R const* rise = nullptr;
  R const* fall = nullptr;
};

/// All that a sample of a trilinear video depends on, but for z's values.
template <class R>
struct TrilinearTables {
  TrilinearAxis<R> t, h, w;
  /// The frames and the rows of z that are at hand.
  Range latent_frames, latent_rows;
  Index latent_width = 0;
  Index width = 0;
  bool rounds = false;
};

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
  /// Those frames and rows of one plane of z, in R or bfloat16.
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
  return padded_row(latent_width) + 9 * padded_row(width) + 4 * row_padding;
}

/// The row kernels of tiled decoding, for float or double.
template <class R>
struct TiledRowKernels {
  void (*trilinear)(TrilinearRows<R> const& task);
  /// cross_faded, in place. The weights have one value for each column if `by_column`, and else one for all.
  void (*cross_fade)(R* row, R const* strip, Index count, R const* rise, R const* fall, bool by_column, bool rounds);
  /// running_mean, in place, with the weights `scale * weight[i]` and the totals `base + scale * total[i]`.
  void (*add_to_mean)(R* row, R const* strip, Index count, R scale, R base, R const* weight, R const* total);
  /// Rounds to the type `element`.
  void (*store)(R const* values, Index count, Element element, void* to);
};

template <class R>
TiledRowKernels<R> tiled_row_kernels();

}  // namespace shardops::simd
