#pragma once

#include <cmath>

#include "shardops/core/index.hpp"

namespace shardops {

/// What a convolution applies to its outputs, after the bias. `gelu` is the exact one, by erf.
enum class Activation { none, relu, gelu, silu };

/// A NaN stays one.
template <class R>
SHARDOPS_HOST_DEVICE R activated(Activation activation, R x) {
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x / 2 * std::erfc(x * R(-0.70710678118654752440));
    case Activation::silu:
      return x / (1 + std::exp(-x));
    default:
      return x;
  }
}

}  // namespace shardops
