#pragma once

// The two gradient products of a tile. One of them reads `grad_logits` down its columns, which the BLAS's kernels for
// small matrices do slowly, as they prefetch nothing.

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// gradient [rows, columns] += grad_logits [rows, depth] * features [depth, columns]
template <class R>
struct GradientProduct {
  R const* grad_logits;
  /// From one row of `grad_logits` to the next, and from one term to the next. One of the two is 1.
  Index row_stride;
  Index term_stride;
  /// The features, as whole panels of [depth, panel_width]. The width is a multiple of four vectors.
  R const* panels;
  Index panel_width;
  R* gradient;
  Index gradient_stride;
  Index rows;
  Index columns;
  Index depth;
};

void add_gradient(GradientProduct<float> const& product);
void add_gradient(GradientProduct<double> const& product);

}  // namespace shardops::simd
