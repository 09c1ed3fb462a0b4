#pragma once

#include <array>

#include "shardops/core/shape.hpp"
#include "shardops/exec/kernel.hpp"

namespace shardops {

enum class Conv3dPadding { zeros, replicate };

enum class Conv3dAlgorithm {
  /// Whichever should be faster for the shape.
  automatic,
  direct,
  /// Needs a 3 x 3 x 3 kernel with stride and dilation 1.
  winograd,
};

/// The mathematics is that of torch.nn.functional.conv3d. Triples are for T, H and W.
struct Conv3dOptions {
  std::array<Index, 3> stride{1, 1, 1};
  std::array<Index, 3> padding{0, 0, 0};
  std::array<Index, 3> dilation{1, 1, 1};
  Index groups = 1;
  Conv3dPadding padding_mode = Conv3dPadding::zeros;
  /// Pads time in front only, by dilation * (kt - 1), in place of its `padding`.
  bool causal = false;
  Conv3dAlgorithm algorithm = Conv3dAlgorithm::automatic;
  Kernel kernel = Kernel::automatic;
  /// The work is cut into pieces whose buffers fit in these bytes, as far as the smallest piece does. The plan's own
  /// form of the weights does not count.
  Index workspace_bytes = 512'000'000;
  /// Forces one of the kernels that `shardops info` lists, whatever `kernel` says. Empty leaves the choice to the plan.
  KernelName kernel_name{};
  /// Lets a GPU round float32 operands to 11 bits, as TF32 does. Errors may then reach 5e-3.
  bool tf32 = false;
};

/// How the tensors are spread over the ranks. Shards lie in rank order, and may have any size.
enum class Conv3dPartition {
  /// x has a slice of every group's channels, and weight the same slice of its second axis. The bias is whole.
  /// Every rank gets the whole of y.
  input_channels,
  /// The same inputs, but a rank gets only its even part of y's channels, for half the traffic.
  input_channels_scattered,
  /// weight, bias and y are split by output channels. x is whole, or has just the groups that the rank's channels use.
  output_channels,
  /// x is split along T, and y evenly along T. weight and bias are whole.
  frames,
  /// The same along H.
  rows,
  /// The same along W.
  columns,
};

/// The shape of y for x [B, C, T, H, W] and weight [O, C / groups, kt, kh, kw]. Throws InputError, with the key at
/// fault, for shapes and options that do not make a convolution.
Shape conv3d_output_shape(Shape const& x, Shape const& weight, Conv3dOptions const& options);

/// The partition that should be fastest on `ranks` ranks, for whole tensors of these shapes that are split evenly.
Conv3dPartition cheapest_conv3d_partition(Shape const& x, Shape const& weight, Conv3dOptions const& options, int ranks);

}  // namespace shardops
