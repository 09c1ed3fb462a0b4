#pragma once

// Passes over the rows of a rank that serve every kernel.

#include "shardops/ops/siglip/kernel.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from, R weight = 1);

/// Finds the largest absolute values of this rank's image and text. A NaN counts as infinite.
template <class T>
class MagnitudeSearch {
 public:
  /// In the order of `space`.
  void start(Space const& space, In<T, 2> image, In<T, 2> text);
  /// After `space` has been waited for.
  Magnitudes result() const;

 private:
  static constexpr Index most_teams = 512;

  /// [2, teams_]. The device writes to the host's memory, which saves a copy and the wait for it.
  Buffer<Real<T>> found_{"shardops::siglip::largest", 2 * most_teams, Where::pinned};
  Index teams_ = 0;
};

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
  /// What the terms of this rank's images count for in the gradient of the text.
  double text_weight = 1;
};

/// Turns what the kernels added up for a rank's `own` rows into the gradients, in float64. The rows of `own` are the
/// caller's with `normalize`, and else those that the kernels saw. Sets `overflowed` if a gradient is not finite.
template <class T>
void finish_gradients(Space const& space, Pairs<T> const& own, Backward const& backward, Out<int, 1> overflowed);

}  // namespace shardops::siglip
