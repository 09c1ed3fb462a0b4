#pragma once

// Passes over the rows of a rank that serve every kernel.

#include "shardops/ops/siglip/kernel.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from);

/// Waits for `space`.
template <class T>
double largest_magnitude(Space const& space, In<T, 2> rows);

template <class T>
void scale_rows(Space const& space, In<T, 2> rows, double factor, Out<T, 2> scaled);

/// What lies between the kernels' sums and the gradients of the loss.
struct Backward {
  /// The caller's.
  Logits logits;
  /// N.
  double count;
  bool normalize;
  /// Without `normalize`, the powers of two that image and text were multiplied by.
  double image_factor;
  double text_factor;
};

/// Turns what the kernels added up for a rank's `own` rows into the gradients, in float64. The rows of `own` are the
/// caller's with `normalize`, and else those that the kernels saw.
template <class T>
void finish_gradients(Space const& space, Kernel form, Pairs<T> const& own, Backward const& backward);

}  // namespace shardops::siglip
