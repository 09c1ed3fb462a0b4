#include "shardops/nn/network.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops::run::layers {
namespace {

/// For each value, the last layer that reads it, or else the one that makes it.
std::vector<std::size_t> last_readers(Network const& network) {
  std::vector<std::size_t> last(network.size() + 1);
  for (std::size_t i = 0; i < network.size(); ++i) {
    last[i + 1] = last[network[i].input] = i;
    if (network[i].type == LayerType::add) last[network[i].other] = i;
  }
  return last;
}

/// Takes the idle buffer that is nearest in size, or a new one, and grows it to `size`.
std::size_t take_buffer(std::vector<Index>& buffers, std::vector<std::size_t>& idle, Index size) {
  if (idle.empty()) {
    buffers.push_back(size);
    return buffers.size() - 1;
  }
  auto const misfit = [&](std::size_t i) { return std::pair(buffers[i] < size, std::abs(buffers[i] - size)); };
  auto const best = std::min_element(idle.begin(), idle.end(), [&](auto a, auto b) { return misfit(a) < misfit(b); });
  std::size_t const taken = *best;
  idle.erase(best);
  buffers[taken] = greater(buffers[taken], size);
  return taken;
}

}  // namespace

Shape output_shape(Layer const& layer, std::vector<Shape> const& values) {
  Shape shape = values[layer.input];
  try {
    if (layer.type == LayerType::conv3d) shape = conv3d_output_shape(shape, layer.weight_shape, layer.conv);
    if (layer.type == LayerType::upsample) {
      for (int axis = 0; axis < 3; ++axis) shape[2 + axis] = checked_product(shape[2 + axis], layer.factor[axis]);
    }
    checked_product(volume(shape), sizeof(double));
  } catch (InputError const& error) {
    throw InputError(layer.prefix + error.key(),
                     fmt::format("{}, in a tile of {}", error.what(), to_string(values.front())));
  }
  if (layer.type == LayerType::group_norm && shape[1] % layer.groups != 0) {
    throw InputError(layer.prefix + "groups", fmt::format("{}groups = {} does not divide the layer's {} channels",
                                                          layer.prefix, layer.groups, shape[1]));
  }
  if (layer.type == LayerType::add && values[layer.other] != shape) {
    throw InputError(layer.prefix + "other",
                     fmt::format("{}other has the shape {}, but the layer's input has {}", layer.prefix,
                                 to_string(values[layer.other]), to_string(shape)));
  }
  return shape;
}

std::vector<Shape> value_shapes(Network const& network, Shape const& tile) {
  std::vector<Shape> values{tile};
  for (Layer const& layer : network) values.push_back(output_shape(layer, values));
  return values;
}

double flops(Network const& network, Shape const& tile) {
  std::vector<Shape> const values = value_shapes(network, tile);
  double sum = 0;
  for (std::size_t i = 0; i < network.size(); ++i) {
    if (network[i].type != LayerType::conv3d) continue;
    Index const taps = volume(network[i].weight_shape) / network[i].weight_shape[0];
    sum += 2 * static_cast<double>(taps) * static_cast<double>(volume(values[i + 1]));
  }
  return sum;
}

Program::Program(Network const& network, Shape const& largest_tile) : buffers{volume(largest_tile)} {
  std::vector<Shape> const values = value_shapes(network, largest_tile);
  std::vector<std::size_t> const last = last_readers(network);
  std::vector<std::size_t> home(values.size());
  std::vector<std::size_t> idle;
  for (std::size_t i = 0; i < network.size(); ++i) {
    Layer const& layer = network[i];
    std::size_t const other = layer.type == LayerType::add ? layer.other : layer.input;
    bool const then_silu =
        layer.type == LayerType::group_norm && last[i + 1] == i + 1 && network[i + 1].type == LayerType::silu;
    Pass pass{i, then_silu, home[layer.input], home[other], 0};
    std::vector<std::size_t> freed;
    if (last[layer.input] == i) freed.push_back(pass.from);
    if (last[other] == i && other != layer.input) freed.push_back(pass.other);
    if (then_silu) ++i;

    if (i + 1 == network.size()) {
      pass.to = buffers.size();
    } else if (layer.type == LayerType::conv3d || layer.type == LayerType::upsample || freed.empty()) {
      pass.to = take_buffer(buffers, idle, volume(values[i + 1]));
    } else {
      pass.to = freed.back();
      freed.pop_back();
    }
    home[i + 1] = pass.to;
    if (last[i + 1] == i) freed.push_back(pass.to);
    idle.insert(idle.end(), freed.begin(), freed.end());
    passes.push_back(pass);
  }
}

}  // namespace shardops::run::layers
