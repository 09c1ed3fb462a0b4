#pragma once

// The long sums of a weight's gradient: dot products of rows that stay where they lie. Lanes are positions.

#include "shardops/core/matrix.hpp"

namespace shardops::simd {

/// totals(i, j) += the dot product of row i of a with row j of b. A row is `runs` runs of `length` values, and nothing
/// between them is read.
template <class R>
struct Dots {
  R const* a;
  Index a_stride;
  R const* b;
  /// Where each row of b begins, or null if they lie `b_stride` apart.
  Index const* b_offsets;
  Index b_stride;
  Matrix<double> totals;
  Index length;
  Index runs = 1;
  Index a_run_stride = 0;
  Index b_run_stride = 0;
};

/// Each lane sums a few hundred terms at most in R, which is float or double.
template <class R>
void add_dots(Dots<R> const& dots);

}  // namespace shardops::simd
