#pragma once

// What a kernel of the weight's gradient is given and must do, and the list of them.

#include "shardops/ops/conv3d/kernel.hpp"

namespace shardops::conv3d::weight_gradient {

template <class T>
struct Factors {
  /// The patch of outputs and the x that they read. It has no bias and no y.
  Operands<T> samples;
  /// The gradient of y before its activation. It holds the patch.
  Subtensor<T const> gradient;
};

/// y's gradient as the input of a convolution without padding, so that it can be read as x is.
template <class T>
Operands<T> as_input(Factors<T> const& factors) {
  Geometry geometry = factors.samples.geometry;
  geometry.inputs = geometry.outputs;
  geometry.replicate = false;
  for (Axis& axis : geometry.axes) axis = {axis.output, axis.output};
  return {geometry, {factors.gradient}, {}, {}, factors.samples.patch};
}

template <class T>
class WeightKernel : public KernelBase<Problem> {
 public:
  /// Adds the patch's terms to totals [O, C / groups * taps], in the order of `space` and always in the same order.
  virtual void add(Space const& space, Factors<T> const& factors, Out<double, 2> totals, Workspace workspace) const = 0;
};

using Entry = KernelEntry<Problem, WeightKernel>;

SHARDOPS_KERNEL_LIST(host_winograd, host_direct, device_cudnn, device_stencil, device_im2col)

}  // namespace shardops::conv3d::weight_gradient
