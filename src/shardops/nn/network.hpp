#pragma once

// A decoder as a list of layers, and what follows from the list alone: shapes, and which buffer holds what.

#include <string>
#include <vector>

#include "shardops/ops/conv3d/options.hpp"

namespace shardops::run::layers {

enum class LayerType { conv3d, group_norm, silu, upsample, add };

/// Layers read values: value 0 is the tile, and value i + 1 is what layer i gives.
struct Layer {
  LayerType type = LayerType::silu;
  /// What comes before the names of its keys and tensors: "layer[2]."
  std::string prefix;
  std::size_t input = 0;

  Conv3dOptions conv;
  Shape weight_shape;

  Index groups = 1;
  double eps = 0;

  std::array<Index, 3> factor{1, 1, 1};

  /// The value that `add` adds.
  std::size_t other = 0;
};

using Network = std::vector<Layer>;

/// What a layer makes of earlier values of these shapes. Throws InputError.
Shape output_shape(Layer const& layer, std::vector<Shape> const& values);

/// The shape of every value. Throws InputError.
std::vector<Shape> value_shapes(Network const& network, Shape const& tile);

/// Two for each multiplication of the convolutions, computed directly.
double flops(Network const& network, Shape const& tile);

/// One pass over memory: a layer, perhaps with the silu after it. It names buffers by number.
struct Pass {
  std::size_t layer;
  bool then_silu;
  std::size_t from, other, to;
};

/// A buffer is used again once its value has been read for the last time, and elementwise layers work in place.
struct Program {
  /// No value of a smaller tile is larger.
  Program(Network const& network, Shape const& largest_tile);

  /// The tile is in buffer 0. The last pass writes to the caller's memory, which counts as buffer `buffers.size()`.
  std::vector<Pass> passes;
  /// Their sizes, in elements.
  std::vector<Index> buffers;
};

}  // namespace shardops::run::layers
