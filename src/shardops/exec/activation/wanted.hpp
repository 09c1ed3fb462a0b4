#pragma once

// Checks of a Conv3dGradients or a DiscoGradients.

#include "shardops/exec/require.hpp"

namespace shardops {

/// What all ranks must agree on.
template <class Gradients>
Shape wanted_gradients(Gradients const& gradients) {
  return {gradients.x.has_value(), gradients.weight.has_value(), gradients.bias.has_value(), gradients.sum_over_ranks,
          gradients.y.has_value()};
}

/// Throws InputError on this rank alone.
template <class Gradients>
void require_gradient_shapes(Gradients const& gradients, Shape const& x, Shape const& weight, Shape const& y) {
  if (gradients.x) require_shape("grad_x", *gradients.x, x);
  if (gradients.weight) require_shape("grad_weight", *gradients.weight, weight);
  if (gradients.bias) require_shape("grad_bias", *gradients.bias, {weight[0]});
  if (gradients.y) require_shape("y", *gradients.y, y);
}

}  // namespace shardops
