#pragma once

// The [[step.layer]] tables of a deck.

#include "shardops/nn/network.hpp"
#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// One for each type of layer.
std::vector<deck::Schema> layer_schemas();

/// Makes a network on a step's inputs.
template <class T>
using MakeNetwork = std::function<std::shared_ptr<nn::Network<T>>(Shards const& tensors)>;

/// Reads the layers into `draft`, whose weights have shapes but no memory, and adds their tensors to `inputs`. Throws
/// InputError.
template <class T>
MakeNetwork<T> read_layers(deck::Keys const& step, StepContext& context, nn::Network<T>& draft,
                           std::vector<Port>& inputs);

}  // namespace shardops::run
