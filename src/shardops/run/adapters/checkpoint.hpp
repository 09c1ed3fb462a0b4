#pragma once

#include "shardops/ops/tiled/options.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// A tiled_decode step whose decoder is a checkpoint.
Blueprint draft_checkpoint(deck::Keys const& keys, StepContext& context, Shape const& z,
                           TiledDecodeOptions const& tiles);

}  // namespace shardops::run
