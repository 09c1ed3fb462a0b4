#pragma once

// The keys that the conv3d operator shares with the conv3d layer of a decoder.

#include <vector>

#include "shardops/ops/conv3d/options.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// All but `x` and `partition`.
std::vector<deck::Key> conv3d_keys();

struct Conv3dSettings {
  Conv3dOptions options;
  Shape weight_shape;
  /// It has weight_shape[0] values, of the type real_of(precision).
  bool has_bias = false;
  Shape output_shape;
};

/// Reads those keys, for an input of `x_shape`. Throws InputError, with the path of the key at fault.
Conv3dSettings conv3d_settings(deck::Keys const& keys, StepContext& context, Shape const& x_shape);

}  // namespace shardops::run
