#pragma once

#include <array>
#include <vector>

#include "shardops/core/activation.hpp"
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
  /// Applied to y, after the bias.
  Activation activation = Activation::none;
  /// Prepares Conv3d::backward too.
  bool gradients = false;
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
  /// x is split along B, and y has the same samples. weight and bias are whole, and nothing is sent.
  batch,
  /// x is split along T, H and W at once, by the `grid` of a Conv3dReplica, and y evenly by the same grid. Ranks count
  /// through it with W fastest. weight and bias are whole.
  blocks,
};

/// Consecutive ranks that convolve some samples together, as if there were no other ranks or samples.
struct Conv3dReplica {
  int ranks = 1;
  /// They follow those of the replica before.
  Index samples = 0;
  /// Among these ranks. `batch` is for a single one.
  Conv3dPartition partition = Conv3dPartition::batch;
  /// For `blocks`: the parts of T, H and W, whose product is `ranks`.
  std::array<int, 3> grid{1, 1, 1};
};

/// The shape of y for x [B, C, T, H, W] and weight [O, C / groups, kt, kh, kw]. Throws InputError, with the key at
/// fault, for shapes and options that do not make a convolution.
Shape conv3d_output_shape(Shape const& x, Shape const& weight, Conv3dOptions const& options);

/// The partition that should be fastest on `ranks` ranks, for whole tensors of these shapes that are split evenly.
/// It is never `batch` or `blocks`.
Conv3dPartition cheapest_conv3d_partition(Shape const& x, Shape const& weight, Conv3dOptions const& options, int ranks);

/// The same with every way to split: samples first, and then the cheapest partition within each replica. A rank that
/// would not help is a replica without samples.
std::vector<Conv3dReplica> cheapest_conv3d_replicas(Shape const& x, Shape const& weight, Conv3dOptions const& options,
                                                    int ranks);

}  // namespace shardops
