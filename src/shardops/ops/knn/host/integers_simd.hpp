#pragma once

// Dot products of rows that are rounded to 8-bit integers, and bounds on what the rounding has changed.

#include <cstdint>

#include "shardops/ops/knn/host/search_simd.hpp"

namespace shardops::simd {

/// Four neighbouring features. A train row's have 128 added.
using Quad = std::int32_t;

/// Floats are padded with zeros to a multiple of this.
constexpr Index rounding_block = 64;
/// The rows that share a word of hits.
constexpr Index rows_per_word = 30;

/// A rotated vector is `unit` times the sum of its integers and their errors. The lengths of those two are at most
/// these.
struct Rounded {
  float unit;
  float length;
  float error;
};

/// A pair is a hit if  unit * (their integers' product) + the sum over i of row.terms[i] * query_terms[i]  reaches the
/// query's threshold.
struct RowTerms {
  float unit;
  float terms[3];
};

struct IntegerFilter {
  /// Readable up to a whole word of rows.
  Matrix<Quad const> rows;
  RowTerms const* row_terms;
  /// From pack_query.
  Quad const* panels;
  /// Three rows of terms, and one of thresholds. The columns are whole panels.
  Matrix<float const> query_terms;
  /// [words, queries]
  Matrix<std::uint32_t> hits;
  /// Memory that is fetched into the cache on the way.
  char const* wanted;
  Index wanted_bytes;
};

struct IntegerKernels {
  /// Whether these multiply much faster than float32 does on this processor.
  bool pay;
  /// The queries of a panel, which divides 32.
  Index panel_width;
  /// The quads that a query of so many takes in a panel.
  Index (*packed_size)(Index quads);

  /// Sets `to` to (scale * row - center) * gain. Returns its product with `direction`, or with itself if that is null.
  float (*centre)(float const* row, float scale, float const* center, float gain, float const* direction, Index count,
                  float* to);
  /// Rotates `values`, so that no feature stands out, and rounds them. They must be under 2^20. Both arrays, and the
  /// ones and minus ones of `signs`, are padded.
  Rounded (*round)(float* values, float* spare, float const* signs, Index quads, bool is_query, Quad* to);
  void (*pack_query)(Quad const* query, Index quads, Index place, Quad* panels);
  /// Returns the number of hits.
  Index (*filter)(IntegerFilter const& work);
};

IntegerKernels integer_kernels();

}  // namespace shardops::simd
