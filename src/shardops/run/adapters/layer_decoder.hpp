#pragma once

#include <memory>

#include "shardops/nn/network.hpp"
#include "shardops/ops/tiled/decoder.hpp"
#include "shardops/run/shard.hpp"

namespace shardops::run::layers {

/// A decoder that runs a network. `tensors` has each layer's `weight` (in T) and `bias` (in Real<T>) under the layer's
/// prefix. Convolutions are tuned for `largest_tile`, so that all ranks compute alike.
template <class T>
std::shared_ptr<TileDecoder<T>> make_decoder(Network const& network, Shape const& largest_tile, Shards const& tensors,
                                             Kernel kernel);

/// What that decoder allocates on a rank that has a tile.
double decoder_bytes(Network const& network, Shape const& largest_tile, Element operand);

}  // namespace shardops::run::layers
