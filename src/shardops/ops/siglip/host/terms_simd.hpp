#pragma once

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// Sums over pairs of an image and a text. A pair's slope is the derivative of its loss by its logit.
struct PairSums {
  double loss = 0;
  double slope = 0;
  double slope_times_dot = 0;

  PairSums& operator+=(PairSums const& other) {
    loss += other.loss;
    slope += other.slope;
    slope_times_dot += other.slope_times_dot;
    return *this;
  }
};

/// The dot products of some images with some texts, and where their slopes go. Both are row-major.
template <class R>
struct PairRows {
  R* dots;
  Index dots_stride;
  /// If null, only the loss is summed.
  R* slopes;
  Index slopes_stride;
  Index rows;
  Index columns;
};

/// Sums pairs that do not match, and leaves zeros in place of their dot products, ready for the next GEMM to add to. A
/// logit that is not finite spoils the loss.
PairSums sum_negative_pairs(PairRows<float> const& pairs, double scale, double bias);
PairSums sum_negative_pairs(PairRows<double> const& pairs, double scale, double bias);

}  // namespace shardops::simd
