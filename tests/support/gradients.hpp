// What the tests of backward passes share.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "shardops/core/activation.hpp"
#include "support/testing.hpp"

namespace shardops::test {

/// Whole tensors, in float64.
struct PlainGradients {
  std::vector<double> x, weight, bias;
};

inline std::vector<double> plainly_activated(std::vector<double> values, Activation activation) {
  for (double& v : values) {
    if (activation == Activation::relu && v < 0) v = 0;
    if (activation == Activation::gelu) v *= (1 + std::erf(v / std::sqrt(2.0))) / 2;
    if (activation == Activation::silu) v /= 1 + std::exp(-v);
  }
  return values;
}

/// grad_y times the activation's slope at `before`.
inline std::vector<double> before_activation(std::vector<double> grad_y, std::vector<double> const& before,
                                             Activation activation) {
  for (std::size_t i = 0; i < grad_y.size(); ++i) {
    double const v = before[i], sigmoid = 1 / (1 + std::exp(-v));
    if (activation == Activation::relu && v <= 0) grad_y[i] = 0;
    if (activation == Activation::silu) grad_y[i] *= sigmoid + v * sigmoid * (1 - sigmoid);
    if (activation == Activation::gelu) {
      grad_y[i] *= std::erfc(-v / std::sqrt(2.0)) / 2 + v * std::exp(-v * v / 2) / std::sqrt(2 * std::acos(-1.0));
    }
  }
  return grad_y;
}

/// ReLU only in float64, where rounding will not move a value across its kink.
template <class T>
Activation random_activation(Random& random) {
  if (random.chance(0.6)) return Activation::none;
  return sizeof(T) == 8 && random.chance() ? Activation::relu : random.chance() ? Activation::gelu : Activation::silu;
}

/// Holds a rank's box against the whole, of which the tolerance is a share.
inline testing::AssertionResult part_is_close(std::vector<double> const& part, std::vector<double> const& whole,
                                              Shape const& shape, Box const& box, double bound) {
  std::vector<double> got = whole, indices(whole.size());
  std::iota(indices.begin(), indices.end(), 0.0);
  indices = slice(indices, shape, box);
  for (std::size_t i = 0; i < part.size(); ++i) got[static_cast<std::size_t>(indices[i])] = part[i];
  return close(got, whole, bound);
}

/// Full of NaN, so that a value left unwritten shows.
template <class R, int Rank>
Tensor<R, Rank> unwritten(Shape const& shape) {
  return {shape, std::vector<double>(volume(shape), NAN)};
}

/// Over all ranks' parts.
inline double world_dot(std::vector<double> const& a, std::vector<double> const& b) {
  double sum = std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  world().sum(&sum, 1);
  return sum;
}

}  // namespace shardops::test
