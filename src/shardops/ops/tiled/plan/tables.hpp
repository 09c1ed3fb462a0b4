#pragma once

// What a plan works out for each sample along an axis of the video.

#include <vector>

#include "shardops/ops/tiled/plan/axis.hpp"

namespace shardops::tiled {

/// A point between two latents. They are the same latent where `share` is 0.
struct Tap {
  Index low = 0;
  Index high = 0;
  double share = 0;
};

/// Where the trilinear tile that owns each sample reads it (`distance` 0), or the tile before (1). With
/// `like_float32`, positions have the rounding errors of PyTorch's.
///
/// A seamless mean of trilinear tiles is itself an interpolation between two latents, so its taps at distance 0 hold
/// the whole blend.
std::vector<Tap> trilinear_taps(Axis const& axis, Index distance, bool like_float32);

/// What the strip at `distance` weighs at each sample. The weights of all distances sum to 1.
std::vector<double> strip_weights(Axis const& axis, Index distance);

}  // namespace shardops::tiled
