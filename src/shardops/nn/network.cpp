#include "shardops/nn/network.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/exec/require.hpp"
#include "shardops/nn/fusion.hpp"
#include "shardops/nn/kernels.hpp"
#include "shardops/ops/tiled/plan/tiling.hpp"

namespace shardops::nn {
namespace {

Shapes shapes_at(Shapes const& values, std::vector<std::size_t> const& numbers) {
  Shapes shapes(numbers.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) shapes[i] = values[numbers[i] % values.size()];
  return shapes;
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

template <class T>
Network<T>::Network(Shape const& largest) : largest_{largest} {
  tiled::require_five_sides("z", largest);
}

template <class T>
Network<T>& Network<T>::add(std::unique_ptr<Layer<T>> layer, Names const& inputs) {
  if (!layer) throw InputError("layer", "a layer is null");
  layer->prefix_ = prefix(nodes_.size());
  std::vector<std::string> const keys = layer->input_keys();
  for (auto const& given : inputs) {
    std::string const path = layer->path(given.first);
    if (std::count(keys.begin(), keys.end(), given.first) == 0) throw InputError(path, path + " is not an input");
  }
  Node node{std::move(layer), {}, largest_.size(), 0};
  for (std::string const& key : keys) node.inputs.push_back(value_at(inputs, key));
  largest_.push_back(shape_after(node, largest_));
  node.size = volume(largest_.back());
  flops_ += node.layer->flops(shapes_at(largest_, node.inputs));
  nodes_.push_back(std::move(node));
  return *this;
}

template <class T>
Network<T>& Network<T>::name(std::string const& text) {
  if (names_.emplace(text, nodes_.size()).second) return *this;
  std::string const path = nodes_.empty() ? "name" : nodes_.back().layer->path("name");
  throw InputError(path, fmt::format("{} = \"{}\" is taken, by the tile or an earlier layer", path, text));
}

template <class T>
std::size_t Network<T>::value_at(Names const& inputs, std::string const& key) const {
  auto const given = inputs.find(key);
  if (given == inputs.end()) return nodes_.size();
  if (auto const found = names_.find(given->second); found != names_.end()) return found->second;
  std::string known;
  for (auto const& entry : names_) known += fmt::format("{}\"{}\"", known.empty() ? "" : ", ", entry.first);
  std::string const path = prefix(nodes_.size()) + key;
  throw InputError(path, fmt::format("{} = \"{}\" names no earlier layer; there are {}", path, given->second, known));
}

template <class T>
Shape Network<T>::shape_after(Node const& node, Shapes const& values) const {
  try {
    Shape shape = node.layer->output_shape(shapes_at(values, node.inputs));
    tiled::require_five_sides("output", shape);
    checked_product(volume(shape), sizeof(double));
    return shape;
  } catch (InputError const& error) {
    if (std::string(error.key()).rfind(node.layer->prefix_, 0) == 0) throw;
    throw InputError(node.layer->path(error.key()),
                     fmt::format("{}, in a tile of {}", error.what(), to_string(values.front())));
  }
}

template <class T>
Shapes Network<T>::value_shapes(Shape const& x) const {
  tiled::require_five_sides("z", x);
  Shapes values{x};
  for (Node const& node : nodes_) values.push_back(shape_after(node, values));
  return values;
}

template <class T>
Index Network<T>::largest_batch() const {
  auto const stacks = [](Node const& node) { return node.layer->keeps_items_apart(); };
  return std::all_of(nodes_.begin(), nodes_.end(), stacks) ? largest_[0][0] : 0;
}

template <class T>
auto Network<T>::make_plan() const -> Plan {
  std::vector<Node> const nodes = Fusion<T>::rewrite(nodes_, largest_);
  // For each value, the last layer that reads it, or else the one that makes it.
  std::vector<std::size_t> last(3 * largest_.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    last[nodes[i].output] = i;
    for (std::size_t const value : nodes[i].inputs) last[value] = i;
  }
  Plan plan{{}, std::vector<std::size_t>(last.size()), {volume(largest_[0])}, 0, 0};
  std::vector<std::size_t> idle;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    Node pass = nodes[i];
    std::vector<std::size_t> freed;
    for (auto value = pass.inputs.begin(); value != pass.inputs.end(); ++value) {
      if (last[*value] == i && std::count(pass.inputs.begin(), value, *value) == 0) freed.push_back(*value);
    }
    for (; last[pass.output] == i + 1 && nodes[i + 1].inputs.size() == 1; ++i) {
      std::unique_ptr<Layer<T>> both = pass.layer->fused_with(*nodes[i + 1].layer);
      if (!both) break;
      pass = {std::move(both), pass.inputs, nodes[i + 1].output, nodes[i + 1].size};
    }
    if (pass.output != nodes_.size()) {
      bool const in_place =
          pass.layer->works_in_place() && !freed.empty() && volume(largest_[freed.back()]) == pass.size;
      plan.buffer_of[pass.output] =
          in_place ? plan.buffer_of[freed.back()] : take_buffer(plan.buffer_sizes, idle, pass.size);
      if (in_place) freed.pop_back();
      if (last[pass.output] == i) freed.push_back(pass.output);
    }
    for (std::size_t const value : freed) idle.push_back(plan.buffer_of[value]);
    LayerMemory const memory = pass.layer->memory(shapes_at(largest_, pass.inputs));
    plan.bytes += memory.held_bytes;
    plan.workspace_bytes = greater(plan.workspace_bytes, memory.workspace_bytes);
    plan.passes.push_back(std::move(pass));
  }
  plan.bytes += static_cast<double>(plan.workspace_bytes);
  for (Index const size : plan.buffer_sizes) plan.bytes += static_cast<double>(size) * sizeof(Real<T>);
  return plan;
}

template <class T>
void Network<T>::prepare(Space const& space) {
  plan_ = {};
  Plan plan = make_plan();
  for (Node const& pass : plan.passes) pass.layer->prepare(space, shapes_at(largest_, pass.inputs));
  buffers_.clear();
  for (Index const size : plan.buffer_sizes) buffers_.emplace_back("shardops::layers::values", size);
  workspace_ = Buffer<char>("shardops::layers::workspace", plan.workspace_bytes);
  latest_ = largest_;
  plan_ = std::move(plan);
  space.fence();
}

template <class T>
void Network<T>::run(Space const& space, In<T, 5> x, Output<T> const& y) {
  if (plan_.buffer_of.size() != 3 * largest_.size()) throw InputError("a network is run before it is prepared");
  if (shape_of(x) != latest_[0]) {
    Shapes shapes = value_shapes(shape_of(x));
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (std::equal(shapes[i].begin(), shapes[i].end(), largest_[i].begin(), std::less_equal<>())) continue;
      throw InputError("z", fmt::format("a network for inputs of up to {} cannot take one of {}",
                                        to_string(largest_[0]), to_string(shapes[0])));
    }
    latest_ = std::move(shapes);
  }
  require_contiguous("z", x);
  require_shape("the network's output", y, latest_.back());
  if (y.size() == 0) return;
  auto const value = [&](std::size_t i) {
    return i == nodes_.size() ? y : shaped_view<5>(buffers_[plan_.buffer_of[i]].data(), latest_[i % latest_.size()]);
  };
  kernels_of<T>(Kernel::automatic).widen(space, flat(x), flat(value(0)));
  Inputs<T> inputs;
  for (Node const& pass : plan_.passes) {
    inputs.clear();
    for (std::size_t const input : pass.inputs) inputs.emplace_back(value(input));
    pass.layer->run(space, inputs, value(pass.output), Workspace(workspace_));
  }
}

template class Network<float>;
template class Network<double>;
template class Network<bfloat16>;

}  // namespace shardops::nn
