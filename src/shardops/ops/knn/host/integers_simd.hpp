#pragma once

// Dot products of rows that are rounded to 16-bit integers, which many processors multiply twice as fast as float32.

#include <cstdint>

#include "shardops/core/matrix.hpp"

namespace shardops::simd {

/// A row is scaled to at most this length before it is rounded. No value then overflows 16 bits, and no sum 32.
constexpr float integer_length = 32000;

/// Two neighbouring features.
using Pair = std::int32_t;

/// products[row][query] = the sum over the pairs, times the query's unit, times the row's.
struct IntegerProduct {
  /// [rows][row_pitch]
  Pair const* rows;
  Index row_pitch;
  /// [panel][pairs][queries of a panel]
  Pair const* queries;
  Index row_count, panels, pairs;
  float const* row_units;
  float const* query_units;
  float* products;
  Index product_pitch;
};

struct IntegerKernels {
  /// Whether these multiply faster than float32 does on this processor.
  bool pay;
  /// The queries of a panel, which divides 32.
  Index panel_width;
  /// Rounds `values` times `scale`, and pads them with zeros to a multiple of 32. It writes nothing for a NaN's scale.
  void (*quantize)(float const* values, Index count, float scale, Pair* pairs);
  void (*multiply)(IntegerProduct const& product);
};

IntegerKernels integer_kernels();

}  // namespace shardops::simd
