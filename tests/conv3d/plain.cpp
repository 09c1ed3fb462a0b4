#include "conv3d/plain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "shardops/ops/conv3d/kernel.hpp"

namespace shardops::test {
namespace {

Index front_padding(Convolution const& problem, int axis) {
  Conv3dOptions const& options = problem.options;
  return options.causal && axis == 0 ? options.dilation[0] * (problem.weight_shape[2] - 1) : options.padding[axis];
}

/// For each output and tap along an axis, the sample of x; -1 for a zero.
std::vector<Index> samples_along(Convolution const& problem, int axis) {
  std::vector<Index> samples;
  Index const side = problem.x_shape[2 + axis];
  Index const outputs = problem.y_shape()[2 + axis];
  for (Index output = 0; output < outputs; ++output) {
    for (Index tap = 0; tap < problem.weight_shape[2 + axis]; ++tap) {
      Index const i =
          output * problem.options.stride[axis] + tap * problem.options.dilation[axis] - front_padding(problem, axis);
      Index const nearest = std::clamp<Index>(i, 0, side - 1);
      samples.push_back(i == nearest || problem.options.padding_mode == Conv3dPadding::replicate ? nearest : -1);
    }
  }
  return samples;
}

}  // namespace

void Convolution::fill(Random& random, bool with_bias) {
  x = random.normal(volume(x_shape));
  weight = random.normal(volume(weight_shape));
  bias = random.normal(with_bias ? weight_shape[0] : 0);
}

Shape Convolution::y_shape() const {
  Shape shape{x_shape[0], weight_shape[0]};
  for (int axis = 0; axis < 3; ++axis) {
    Index const back = options.causal && axis == 0 ? 0 : options.padding[axis];
    Index const span = options.dilation[axis] * (weight_shape[2 + axis] - 1) + 1;
    shape.push_back((x_shape[2 + axis] + front_padding(*this, axis) + back - span) / options.stride[axis] + 1);
  }
  return shape;
}

std::vector<double> Convolution::y() const {
  Shape const shape = y_shape();
  Shape const steps = strides(shape);
  Shape const x_steps = strides(x_shape);
  std::vector<Index> const samples[] = {samples_along(*this, 0), samples_along(*this, 1), samples_along(*this, 2)};
  Index const inputs = weight_shape[1];
  Index const* const kernel = &weight_shape[2];
  Index const taps = kernel[0] * kernel[1] * kernel[2];
  std::vector<double> result(volume(shape));
  for (Index i = 0; i < volume(shape); ++i) {
    auto const index = [&](int axis) { return i / steps[axis] % shape[axis]; };
    Index const output = index(1);
    Index const* const along[] = {&samples[0][index(2) * kernel[0]], &samples[1][index(3) * kernel[1]],
                                  &samples[2][index(4) * kernel[2]]};
    double const* const group = &x[index(0) * x_steps[0] + output / (shape[1] / options.groups) * inputs * x_steps[1]];
    double const* tap = &weight[output * inputs * taps];
    double sum = bias.empty() ? 0 : bias[output];
    for (Index const* t = along[0]; t < along[0] + kernel[0]; ++t) {
      for (Index const* h = along[1]; h < along[1] + kernel[1]; ++h) {
        for (Index const* w = along[2]; w < along[2] + kernel[2]; ++w, ++tap) {
          if (*t < 0 || *h < 0 || *w < 0) continue;
          double const* const sample = group + *t * x_steps[2] + *h * x_steps[3] + *w;
          for (Index c = 0; c < inputs; ++c) sum += tap[c * taps] * sample[c * x_steps[1]];
        }
      }
    }
    result[i] = sum;
  }
  return plainly_activated(result, options.activation);
}

PlainGradients Convolution::gradients(std::vector<double> const& grad_y) const {
  Convolution linear = *this;
  linear.options.activation = Activation::none;
  std::vector<double> const gradient = before_activation(grad_y, linear.y(), options.activation);
  Shape const shape = y_shape(), steps = strides(shape), x_steps = strides(x_shape),
              weight_steps = strides(weight_shape);
  std::vector<Index> const samples[] = {samples_along(*this, 0), samples_along(*this, 1), samples_along(*this, 2)};
  PlainGradients sums{std::vector<double>(x.size()), std::vector<double>(weight.size()), std::vector<double>(shape[1])};
  for (Index i = 0; i < volume(shape); ++i) {
    Index const output = i / steps[1] % shape[1];
    sums.bias[output] += gradient[i];
    for (Index tap = 0; tap < weight_steps[1]; ++tap) {
      Index sample = i / steps[0] * x_steps[0] + output / (shape[1] / options.groups) * weight_shape[1] * x_steps[1];
      bool is_inside = true;
      for (int axis = 2; axis < 5; ++axis) {
        Index const at = samples[axis - 2][i / steps[axis] % shape[axis] * weight_shape[axis] +
                                           tap / weight_steps[axis] % weight_shape[axis]];
        is_inside = is_inside && at >= 0;
        sample += at * x_steps[axis];
      }
      for (Index c = 0; is_inside && c < weight_shape[1]; ++c) {
        Index const term = output * weight_steps[0] + c * weight_steps[1] + tap;
        sums.x[sample + c * x_steps[1]] += gradient[i] * weight[term];
        sums.weight[term] += gradient[i] * x[sample + c * x_steps[1]];
      }
    }
  }
  return sums;
}

std::string Convolution::describe() const {
  return fmt::format(
      "x {} weight {} stride {} padding {} dilation {} groups {} mode {} causal {} algorithm {} kernel {} limit {} "
      "activation {}",
      to_string(x_shape), to_string(weight_shape), fmt::join(options.stride, ","), fmt::join(options.padding, ","),
      fmt::join(options.dilation, ","), options.groups, static_cast<int>(options.padding_mode), options.causal,
      static_cast<int>(options.algorithm), std::string(options.kernel_name), options.workspace_bytes,
      static_cast<int>(options.activation));
}

std::vector<std::string> Convolution::kernel_names(Element operand) const {
  auto const geometry = conv3d::geometry_of(x_shape, weight_shape, options);
  return conv3d::kernels().names(conv3d::Problem{geometry, geometry.extent(), operand, options});
}

Convolution convolution(Shape const& x_shape, Shape const& weight_shape, Conv3dOptions const& options) {
  Convolution problem{x_shape, weight_shape, options, {}, {}, {}};
  Random random(volume(x_shape));
  problem.fill(random);
  return problem;
}

Convolution random_thin_convolution(Random& random) {
  Convolution problem;
  Conv3dOptions& options = problem.options;
  options.groups = random.integer(1, 3);
  if (random.chance(0.3)) {
    problem.weight_shape = {options.groups * random.integer(5, 14), random.integer(1, 20), 1, 1, 1};
  } else {
    problem.weight_shape = {options.groups * random.integer(1, 2), 1, random.integer(1, 3), 3, random.integer(1, 4)};
    options.stride[0] = random.integer(1, 2);
    options.dilation = {random.integer(1, 2), 1, random.integer(1, 2)};
    options.padding = {random.integer(0, 2), random.integer(0, 2), random.integer(0, random.chance(0.8) ? 2 : 20)};
    options.causal = random.chance(0.3);
    options.padding_mode = random.chance() ? Conv3dPadding::zeros : Conv3dPadding::replicate;
  }
  problem.x_shape = {random.integer(1, 2), options.groups * problem.weight_shape[1], random.integer(5, 6),
                     random.integer(3, 19), random.integer(20, 70)};
  problem.fill(random, random.chance(0.7));
  return problem;
}

Convolution random_convolution(Random& random) {
  Convolution problem;
  Conv3dOptions& options = problem.options;
  bool const plain_kernel = random.chance();
  bool const pointwise = !plain_kernel && random.chance(0.25);
  bool const halves = !plain_kernel && !pointwise && random.chance(0.4);
  options.groups = random.chance(0.6) ? 1 : random.integer(2, 4);
  options.causal = random.chance(0.3);
  options.padding_mode = random.chance() ? Conv3dPadding::zeros : Conv3dPadding::replicate;
  options.algorithm = plain_kernel && random.chance(0.7) ? Conv3dAlgorithm::winograd
                      : !halves && random.chance()       ? Conv3dAlgorithm::direct
                                                         : Conv3dAlgorithm::automatic;
  // Either the channels or one side span several vectors.
  Index const long_axis = random.integer(-1, 2);
  auto const channels = [&] { return random.integer(1, long_axis < 0 ? 40 / options.groups : 5); };
  problem.weight_shape = {options.groups * channels(), channels()};
  problem.x_shape = {random.chance(0.7) ? 1 : random.integer(2, 3), options.groups * problem.weight_shape[1]};
  for (int axis = 0; axis < 3; ++axis) {
    Index const kernel = plain_kernel || (halves && random.chance(0.8)) ? 3
                         : pointwise || halves                          ? 1
                                                                        : random.integer(1, 4);
    options.stride[axis] = plain_kernel || pointwise || random.chance() ? 1 : random.integer(2, halves ? 2 : 4);
    options.dilation[axis] = plain_kernel || halves || random.chance() ? 1 : random.integer(2, 5);
    options.padding[axis] = pointwise ? 0 : random.integer(0, random.chance(0.9) ? 1 : 5);
    Index const span = options.dilation[axis] * (kernel - 1) + 1;
    Index const least = options.causal && axis == 0 ? 1 : std::max<Index>(1, span - 2 * options.padding[axis]);
    problem.weight_shape.push_back(kernel);
    problem.x_shape.push_back(least + random.integer(0, axis == long_axis ? 40 : 5));
  }
  problem.fill(random, random.chance(0.7));
  return problem;
}

}  // namespace shardops::test
