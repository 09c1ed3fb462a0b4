#pragma once

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// Sums over pairs of an image and a text. They are N times the loss and its gradients.
struct PairSums {
  double loss = 0;
  double grad_bias = 0;
  double grad_scale = 0;

  SHARDOPS_HOST_DEVICE PairSums& operator+=(PairSums const& other) {
    loss += other.loss;
    grad_bias += other.grad_bias;
    grad_scale += other.grad_scale;
    return *this;
  }
};

/// The dot products of some images with some texts, and where the gradients by their logits go. Both are row-major.
template <class R>
struct PairRows {
  R* dots;
  Index dots_stride;
  /// If null, only the loss is summed.
  R* grad_logits;
  Index grad_logits_stride;
  Index rows;
  Index columns;
};

/// Sums pairs that do not match, and leaves zeros in place of their dot products, ready for the next GEMM to add to. A
/// logit that is not finite spoils the loss.
PairSums sum_negative_pairs(PairRows<float> const& pairs, double scale, double bias);
PairSums sum_negative_pairs(PairRows<double> const& pairs, double scale, double bias);

}  // namespace shardops::simd
