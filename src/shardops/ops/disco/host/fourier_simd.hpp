#pragma once

// Transforms and products of spectra whose lanes are planes. A frequency is two aligned vectors: the real parts, and
// then the imaginary ones. Strides count reals.

#include "shardops/core/matrix.hpp"
#include "shardops/ops/disco/plan/fft.hpp"

namespace shardops::simd {

/// The most filters that share a pass over the arcs.
constexpr int spectrum_tile = 6;

/// The scratch memory of a transform, in vectors.
constexpr Index transform_scratch(Index width) { return 4 * round_up(width + 1, 16); }

/// Where a transform leaves frequency (f + j * out_width) mod its width, for each f <= out_width / 2 and j < aliases:
/// at first + (f * aliases + j) * stride.
template <class R>
struct SpectrumPlaces {
  R* first;
  Index stride;
  Index out_width;
  Index aliases;
};

/// The real or the imaginary parts of some filters' spectra.
struct FilterParts {
  int count = 0;
  bool imaginary = false;
  bool accumulate = false;
  int filters[spectrum_tile] = {};
};

/// For each frequency, unit, vector and filter: the sum over the terms of a factor times a frequency of x.
template <class R>
struct SpectrumSums {
  FilterParts const* parts;
  Index part_count;
  /// [frequencies, parts, terms, filters of a part]
  R const* factors;
  /// From each term's offset on, [frequencies `in_stride` apart, units, vectors].
  R const* in;
  Index const* offsets;
  Index terms, in_stride;
  Range frequencies;
  Index units, vectors, filters;
  /// Two rows for each of the frequencies, of [units, filters, vectors].
  R* out;
  Index out_stride;
};

/// c[vector][row] (+)= the sum over the terms of a(row, term) * b[vector][term]. It runs on to an even number of rows.
template <class R>
struct VectorProduct {
  R const* a;
  Index row_stride, term_stride;
  /// Whether `a` holds a vector for each lane, or else one number for all.
  bool a_has_lanes;
  R const* b;
  Index b_stride, b_term_stride;
  R* c;
  Index c_stride, c_row_stride;
  Index rows, terms, vectors;
  bool accumulate;
};

template <class R>
struct FourierKernels {
  /// From as many aligned `lines` as lanes to a vector for each column, and back. Both run on to a whole vector.
  void (*interleave)(Matrix<R const> lines, R* vectors);
  void (*separate)(R const* vectors, Matrix<R> lines);
  /// A transform spreads a NaN, and the rounding errors of its largest value. So in a tame line all are finite, and at
  /// most a quarter are under `small_share` of the largest, or three quarters zero.
  bool (*are_tame)(R const* vectors, Index width, R small_share);
  /// Transforms the vectors at the start of `scratch`.
  void (*analyse)(disco::Fft<R> const& fft, R* scratch, SpectrumPlaces<R> const& to);
  /// Sums adjacent frequencies, and returns where in `scratch` the vectors are.
  R const* (*synthesise)(disco::Fft<R> const& fft, R const* spectrum, R* scratch);
  void (*filter)(SpectrumSums<R> const& sums);
  void (*multiply)(VectorProduct<R> const& product);
};

template <class R>
FourierKernels<R> fourier_kernels();

}  // namespace shardops::simd
