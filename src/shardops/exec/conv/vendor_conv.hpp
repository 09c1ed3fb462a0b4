#pragma once

// 3-D convolutions on channels-last tensors in device memory, by the GPU vendor's library: cuDNN.

#include <array>

#include "shardops/core/float16.hpp"
#include "shardops/exec/workspace.hpp"

namespace shardops {

/// y [batch, T', H', W', groups * outputs] from x [batch, T, H, W, groups * inputs] and the weights
/// [groups * outputs, kt, kh, kw, inputs], all contiguous, as torch.nn.functional.conv3d without a bias. Triples are
/// for T, H and W.
struct ConvShape {
  /// Tensor cores need the channels of a group, both in and out, to be a multiple of this. Pad them with zeros.
  static constexpr Index channel_unit = 8;
  /// A call sums in one run, whose errors pile up. In true float32 one of this many terms keeps the tolerance.
  static constexpr Index accurate_terms = 864;
  /// Neither x nor y may have more values.
  static constexpr Index most_values = (Index{1} << 31) - 1;

  Index batch = 1;
  Index groups = 1;
  /// Channels of one group.
  Index inputs = 1;
  Index outputs = 1;
  /// The sides of x.
  std::array<Index, 3> sides{1, 1, 1};
  std::array<Index, 3> kernel{1, 1, 1};
  std::array<Index, 3> stride{1, 1, 1};
  /// Zeros, at both ends.
  std::array<Index, 3> padding{0, 0, 0};
  std::array<Index, 3> dilation{1, 1, 1};
  /// Lets float32 operands be rounded to 11 bits. Without it they never are.
  bool tf32 = false;
  /// Adds to y.
  bool accumulates = false;
  /// Swaps the roles of the weights and y: from x and y's gradient, it makes that of the weights.
  bool makes_weights = false;

  Index output_side(int axis) const {
    return (sides[axis] + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1) / stride[axis] + 1;
  }
};

/// Whether the build has the library, and SHARDOPS_CUDNN=0 does not turn it off. It needs no GPU, but once Kokkos has
/// started the library must start too.
bool has_vendor_conv();

/// What vendor_conv takes from its workspace. It needs no GPU, and no smaller shape needs more. Where a 16-bit operand
/// has a float32 result, and the library no such engine on tensor cores, copies in float32 go through TF32, which holds
/// them exactly. Other types need no room for those.
Index vendor_conv_workspace_bytes(ConvShape const& shape, bool may_widen = true);

/// Computes y in the order of `space`, without waiting for it or allocating device memory. `T` is float, bfloat16 or
/// float16. Sums are float32; `Y` is float, or `T` to round each once. The result is the same from run to run, and a
/// NaN reaches only the outputs whose stencil holds it. Tensors begin at multiples of 16 bytes. The first call with a
/// shape plans it, which may compile a kernel. Throws RunError.
template <class T, class Y>
void vendor_conv(Space const& space, ConvShape const& shape, T const* x, T const* weight, Y* y, Workspace workspace);

/// Plans a shape ahead of its first use.
template <class T, class Y>
void plan_vendor_conv(ConvShape const& shape);

}  // namespace shardops
