#pragma once

#include "shardops/ops/siglip/pairs.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"

namespace shardops::siglip {

/// One thread's work on one tile: similarities, their loss while they are in the cache, and then the two gradients.
/// The first `tiling.dots` values of `scratch` must be zero, and are so again afterwards.
template <class T>
PairSums sum_tile(HostTiling const& tiling, Real<T>* scratch, Block<T> const& tile, Logits const& logits);

}  // namespace shardops::siglip
