#pragma once

// What a kernel of conv3d is given and must do, and the list of them.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/kernel_list.hpp"
#include "shardops/ops/conv3d/operands.hpp"

namespace shardops::conv3d {

/// One rank's convolution.
struct Problem {
  Geometry geometry;
  /// The sides of the patch, a box of output positions, that a run is usually given. Any other must work too, in the
  /// same workspace.
  Extent extent;
  Element operand;
  Conv3dOptions options;

  /// What a kernel's workspace should stay within. The rest of the limit is for communication.
  Index workspace_limit() const { return options.workspace_bytes / 2; }
};

template <class T>
class Conv3dKernel : public KernelBase<Problem> {
 public:
  /// Keeps its own form of weight [O, C / groups, kt, kh, kw], in the order of `space` and without allocating. It is
  /// called before the first run, and may be called again.
  virtual void set_weights(Space const& space, In<T, 5> weight) = 0;

  /// Computes the operands' patch of y in every channel, with the bias and then the activation, in the order of
  /// `space`. Their geometry has the problem's channels, filter, stride and dilation, but any batch size and volume.
  /// Advances `progress` by one for each value of y.
  virtual void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const = 0;
};

using Entry = KernelEntry<Problem, Conv3dKernel>;

SHARDOPS_KERNEL_LIST(host_depthwise, host_winograd, host_bfloat16, host_pointwise, host_pairs, host_direct,
                     device_winograd_float16, device_winograd, device_stencil_blocks, device_cudnn, device_stencil,
                     device_im2col)

}  // namespace shardops::conv3d
