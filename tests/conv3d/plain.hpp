#pragma once

// A convolution in float64 by the plainest loop, and random ones to try.

#include <string>
#include <vector>

#include "shardops/ops/conv3d/options.hpp"
#include "support/gradients.hpp"

namespace shardops::test {

struct Convolution {
  Shape x_shape;
  Shape weight_shape;
  Conv3dOptions options;
  std::vector<double> x;
  std::vector<double> weight;
  /// May be empty.
  std::vector<double> bias;

  void fill(Random& random, bool with_bias = true);
  Shape y_shape() const;
  std::vector<double> y() const;
  PlainGradients gradients(std::vector<double> const& grad_y) const;
  std::string describe() const;
  /// The kernels that apply to it.
  std::vector<std::string> kernel_names(Element operand = Element::float32) const;
};

Convolution convolution(Shape const& x_shape, Shape const& weight_shape, Conv3dOptions const& options = {});

/// Small, and with every option drawn. Half suit Winograd, and some are pointwise.
Convolution random_convolution(Random& random);
/// Depthwise or pointwise, with rows of several vectors.
Convolution random_thin_convolution(Random& random);

/// The error that a kernel may have. One rounds bfloat16 operands again.
template <class T>
double tolerance_for(Conv3dOptions const& options) {
  bool const rounds_again = sizeof(T) == 2 && std::string(options.kernel_name) == "device_winograd_float16";
  return options.tf32 || rounds_again ? 5e-3 : tolerance<T>;
}

/// With its operands as type T holds them.
template <class T>
Convolution rounded(Convolution problem) {
  problem.x = rounded_to<T>(problem.x);
  problem.weight = rounded_to<T>(problem.weight);
  problem.bias = rounded_to<Real<T>>(problem.bias);
  return problem;
}

}  // namespace shardops::test
