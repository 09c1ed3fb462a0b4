#include "shardops/run/adapters/gradient_ports.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops::run {
namespace {

constexpr char const* differentiable[] = {"x", "weight", "bias"};

std::string gradient_of(std::string const& name) { return "grad_" + name; }

Port const* find_port(std::vector<Port> const& ports, std::string const& name) {
  auto const found = std::find_if(ports.begin(), ports.end(), [&](Port const& port) { return port.name == name; });
  return found == ports.end() ? nullptr : &*found;
}

}  // namespace

deck::Key grad_y_key() {
  return deck::Key("grad_y", deck::Type::tensor,
                   "the gradient of y, of its shape; adds the outputs grad_x, grad_weight and, with a bias, grad_bias")
      .optional("no gradients");
}

void add_gradient_ports(Blueprint& blueprint, deck::Keys const& keys, StepContext& context,
                        std::vector<std::string> const& axes,
                        std::function<Box(std::string const&, int)> const& owned) {
  Port const y = blueprint.outputs[0];
  if (Shape const given = context.shape(keys, "grad_y", axes, true); given != y.shape) {
    throw InputError("grad_y",
                     fmt::format("grad_y has the shape {}, but y has {}", to_string(given), to_string(y.shape)));
  }
  blueprint.inputs.push_back({"grad_y", y.shape, context.precision(), y.layout});
  blueprint.inputs.back().sample_axis = y.sample_axis;
  for (std::string const name : differentiable) {
    Port const* const input = find_port(blueprint.inputs, name);
    if (input == nullptr) continue;
    Layout const layout = [held = input->layout, owned, name](int rank) {
      std::vector<Box> boxes = held(rank);
      Box const own = owned(name, rank);
      for (Box& box : boxes) box = intersect(box, own);
      return boxes;
    };
    Port& gradient = blueprint.outputs.emplace_back(Port{gradient_of(name), input->shape, y.element, layout});
    gradient.sample_axis = input->sample_axis;
    gradient.is_sum_over_samples = input->sample_axis < 0;
  }
  blueprint.flops *= 3;
}

double gradient_shards_bytes(std::vector<Port> const& inputs, std::vector<Port> const& outputs, int rank) {
  double bytes = 0;
  for (std::string const name : differentiable) {
    Port const* const gradient = find_port(outputs, gradient_of(name));
    if (gradient == nullptr) continue;
    Index const held = volume(find_port(inputs, name)->layout(rank));
    if (held != volume(gradient->layout(rank))) bytes += static_cast<double>(held) * size_of(gradient->element);
  }
  return bytes;
}

GradientShards::GradientShards(Shards const& inputs, Shards const& outputs) {
  for (std::string const name : differentiable) {
    if (!outputs.has(gradient_of(name))) continue;
    Shard const& output = outputs[gradient_of(name)];
    Shard held = output;
    if (Index const size = volume(inputs[name].boxes); size != volume(output.boxes)) {
      held = {output.element, inputs[name].boxes, {"shardops::gradient", size * size_of(output.element)}};
      if (volume(output.boxes) > 0) copies_.emplace_back(held, output);
    }
    shards_.add(name, held);
  }
}

void GradientShards::deliver(Space const& space) const {
  for (auto const& [from, to] : copies_) {
    copy_box(space, to.memory.data(), to.boxes[0], from.memory.data(), from.boxes[0], to.boxes[0], size_of(to.element));
  }
}

}  // namespace shardops::run
