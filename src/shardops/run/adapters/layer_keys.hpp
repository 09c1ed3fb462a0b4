#pragma once

// The [[step.layer]] tables of a deck.

#include <vector>

#include "shardops/nn/network.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run::layers {

/// One for each LayerType.
std::vector<deck::Schema> layer_schemas();

/// Reads the tables, for tiles of this shape, and adds their tensors to `inputs`. Throws InputError.
Network read_network(std::vector<deck::Keys> const& tables, StepContext& context, Shape const& tile,
                     std::vector<Port>& inputs);

}  // namespace shardops::run::layers
