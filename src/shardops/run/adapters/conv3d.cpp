#include "shardops/ops/conv3d/conv3d.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/ops/conv3d/plan/gradient_sums.hpp"
#include "shardops/ops/conv3d/plan/replicas.hpp"
#include "shardops/run/adapters/conv3d_keys.hpp"
#include "shardops/run/adapters/gradient_ports.hpp"

namespace shardops::run {
namespace {

using Partition = Conv3dPartition;
using Replicas = std::vector<Conv3dReplica>;
using Place = conv3d::EvenReplicas::Place;

enum class PartitionKey { automatic, input_channels, output_channels, space, batch };

Replicas replicas_for(PartitionKey key, conv3d::Geometry const& geometry, int ranks) {
  if (key == PartitionKey::automatic) return conv3d::cheapest_replicas(geometry, ranks);
  if (key == PartitionKey::space) return conv3d::replicas_by_space(geometry, ranks);
  if (key == PartitionKey::batch) return conv3d::replicas_by_batch(geometry, ranks);
  if (key == PartitionKey::output_channels) return {{ranks, geometry.batch, Partition::output_channels}};
  if (Index const slices = conv3d::channel_slices(geometry); ranks > 1 && slices > conv3d::most_channel_slices) {
    throw InputError("partition",
                     fmt::format("partition = input_channels would cut x into {} slices a rank (batch times "
                                 "groups), above the limit of {}: use auto",
                                 slices, conv3d::most_channel_slices));
  }
  // Every element of a step's output is on one rank, so there is no need to gather the sums.
  return {{ranks, geometry.batch, Partition::input_channels_scattered}};
}

/// The shard of x as the library sees it. It is a box of the whole unless it has slices of several groups.
Box x_box(Place const& place) {
  auto const& [decomposition, rank, samples] = place;
  conv3d::Geometry const& whole = decomposition.whole();
  Range const groups = decomposition.groups(rank);
  Box box = decomposition.input_patch(rank).box({groups.begin * whole.inputs, groups.end * whole.inputs});
  box[0] = samples;
  if (conv3d::splits_input_channels(decomposition.partition())) {
    Range const own = decomposition.shard(rank);
    box[1] = {own.begin, own.begin + whole.groups * own.size()};
  }
  return box;
}

std::vector<Box> x_boxes(Place const& place) {
  conv3d::Geometry const& whole = place.decomposition.whole();
  Box box = x_box(place);
  if (!place.decomposition.sums_partials() || whole.groups == 1) return {box};
  Range const own = place.decomposition.shard(place.rank);
  if (own.empty() || own.size() == whole.inputs) return {box};
  std::vector<Box> boxes;
  for (Index item = place.samples.begin; item < place.samples.end; ++item) {
    for (Index first = 0; first < whole.groups * whole.inputs; first += whole.inputs) {
      box[0] = {item, item + 1};
      box[1] = {first + own.begin, first + own.end};
      boxes.push_back(box);
    }
  }
  return boxes;
}

Box weight_box(Place const& place) { return place.decomposition.weight_box(place.rank); }

Box bias_box(Place const& place) { return {weight_box(place)[0]}; }

Box y_box(Place const& place) {
  Box box = place.decomposition.output_box(place.rank);
  box[0] = place.samples;
  return box;
}

/// Of the ranks that hold a part of an input, the first has its gradient as an output.
Box owned_gradient(Place const& place, int world_rank, std::string const& name) {
  conv3d::Decomposition const& decomposition = place.decomposition;
  conv3d::Geometry const& whole = decomposition.whole();
  bool const splits_outputs = decomposition.partition() == Partition::output_channels;
  if (name == "x") {
    Box box = whole.input_patch().box({0, whole.groups * whole.inputs});
    box[0] = place.samples;
    if (splits_outputs) box[1].begin = ceil_div(decomposition.shard(place.rank).begin, whole.outputs) * whole.inputs;
    return box;
  }
  bool const is_split = name == "weight" ? conv3d::splits_channels(decomposition.partition()) : splits_outputs;
  Box box = name == "weight" ? weight_box(place) : bias_box(place);
  if (world_rank != (is_split ? place.rank : 0)) box[0] = {};
  return box;
}

Cost gradient_sums_cost(conv3d::EvenReplicas const& replicas, int rank, int ranks) {
  Place const place = replicas.place_of(rank);
  std::vector<Range> held;
  if (place.decomposition.partition() == Partition::output_channels) {
    Index const inputs = place.decomposition.whole().inputs;
    for (int other = 0; other < place.decomposition.ranks(); ++other) {
      Range const groups = place.decomposition.groups(other);
      held.push_back({groups.begin * inputs, groups.end * inputs});
    }
  }
  return gradient_sums_cost(place.decomposition, place.rank, held, conv3d::sums_weights(replicas.list()), rank, ranks);
}

std::string in_words(Conv3dReplica const& replica) {
  if (replica.partition == Partition::output_channels) return "output channels";
  if (conv3d::splits_input_channels(replica.partition)) return "input channels, reduce-scatter";
  if (replica.partition == Partition::blocks)
    return fmt::format("space: {} blocks with halos", fmt::join(replica.grid, " x "));
  return fmt::format("space: {} with halos", "THW"[conv3d::split_axis(replica.partition)]);
}

/// The first replica, which is the largest, stands for all.
std::string in_words(Replicas const& replicas) {
  Conv3dReplica const& first = replicas.front();
  if (first.ranks == 1) return replicas.size() == 1 ? "one rank" : "samples";
  auto const parts =
      std::count_if(replicas.begin(), replicas.end(), [](Conv3dReplica const& each) { return each.samples > 0; });
  return parts > 1 ? fmt::format("samples in {} parts, then {}", parts, in_words(first)) : in_words(first);
}

template <class T>
Plan plan_of(Comm const& comm, conv3d::EvenReplicas const& replicas, Conv3dOptions const& options, Shards const& inputs,
             Shards const& outputs) {
  Shape const shape = extents(x_box(replicas.place_of(comm.rank())));
  auto const convolution = std::make_shared<Conv3d<T>>(
      Space(), comm, replicas.list(), shape, inputs["weight"].view<T, 5>(), inputs["bias"].view<Real<T>, 1>(), options);
  In<T, 5> const x = view_of(inputs["x"].data<T>(), shape[0], shape[1], shape[2], shape[3], shape[4]);
  Out<Real<T>, 5> const y = outputs["y"].view<Real<T>, 5>();
  std::string algorithm = comm.broadcast(convolution->algorithm(), 0);
  if (comm.size() > 1) algorithm += "; " + in_words(replicas.list());
  if (!options.gradients)
    return {[convolution, x, y](Space const& space) { convolution->run(space, x, y); }, algorithm, {}};

  GradientShards const shards(inputs, outputs);
  Shape const weight_shape = extents(inputs["weight"].boxes[0]);
  Conv3dGradients<T> const gradients{shards.view<Real<T>, 5>("x", shape),
                                     shards.view<Real<T>, 5>("weight", weight_shape),
                                     shards.view<Real<T>, 1>("bias", {weight_shape[0]}), true, y};
  auto const both_passes = [convolution, x, grad_y = inputs["grad_y"].view<T, 5>(), gradients,
                            shards](Space const& space) {
    convolution->backward(space, x, grad_y, gradients);
    shards.deliver(space);
  };
  return {both_passes, algorithm, {}};
}

Blueprint draft(deck::Keys const& keys, StepContext& context) {
  Shape const x_shape = context.shape(keys, "x", {"B", "C", "T", "H", "W"}, true);
  Conv3dSettings settings = conv3d_settings(keys, context, x_shape);
  settings.options.kernel_name = kernel_name_of(keys);
  settings.options.gradients = keys.has("grad_y");
  Shape const& weight_shape = settings.weight_shape;
  auto const geometry = conv3d::geometry_of(x_shape, weight_shape, settings.options);
  Element const operand = context.precision();
  // Refuses a bad kernel_name here, where its line is known.
  conv3d::kernels().choose(conv3d::Problem{geometry, geometry.extent(), operand, settings.options});
  auto const replicas = std::make_shared<conv3d::EvenReplicas const>(
      geometry, replicas_for(keys.choice<PartitionKey>("partition"), geometry, context.ranks()), operand,
      settings.options);
  auto const layout = [&](auto boxes_at) -> Layout {
    return [replicas, boxes_at](int rank) { return std::vector<Box>{boxes_at(replicas->place_of(rank))}; };
  };

  Blueprint blueprint;
  blueprint.inputs = {{"x", x_shape, operand, layout(x_boxes)}, {"weight", weight_shape, operand, layout(weight_box)}};
  if (settings.has_bias) {
    blueprint.inputs.push_back({"bias", {weight_shape[0]}, real_of(operand), layout(bias_box)});
  }
  blueprint.outputs = {{"y", settings.output_shape, real_of(operand), layout(y_box)}};
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  blueprint.decomposition = in_words(replicas->list());
  blueprint.flops = 2 * conv3d::real(geometry.weights()) * conv3d::positions_in(geometry.extent());
  blueprint.cost = [replicas](int rank) {
    Place const place = replicas->place_of(rank);
    return place.decomposition.cost(place.rank);
  };
  if (settings.options.gradients) {
    add_gradient_ports(
        blueprint, keys, context, {"B", "O", "T'", "H'", "W'"},
        [replicas](std::string const& name, int rank) { return owned_gradient(replicas->place_of(rank), rank, name); });
    blueprint.cost = [passes = blueprint.cost, inputs = blueprint.inputs, outputs = blueprint.outputs, replicas,
                      ranks = context.ranks()](int rank) {
      Cost const own = passes(rank), sums = gradient_sums_cost(*replicas, rank, ranks);
      return Cost{own.workspace_bytes + sums.workspace_bytes + gradient_shards_bytes(inputs, outputs, rank),
                  own.sent_bytes + sums.sent_bytes};
    };
  }
  // Where input channels are split, the ranks that convolve are not those that get y.
  blueprint.is_idle = [replicas](int rank) {
    Place const place = replicas->place_of(rank);
    return place.decomposition.pieces(place.rank).empty();
  };
  blueprint.build = [replicas, operand, options = settings.options](Comm const& comm, Shards const& inputs,
                                                                    Shards const& outputs) {
    return visit_real(operand,
                      [&](auto value) { return plan_of<decltype(value)>(comm, *replicas, options, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter conv3d_adapter() {
  std::vector<deck::Key> keys = conv3d_keys();
  keys.emplace(keys.begin(), "x", deck::Type::tensor, "the input, [B, C, T, H, W]");
  keys.push_back(deck::Key("partition", deck::Type::choice,
                           "what the ranks split; auto takes samples first, and then the cheapest")
                     .one_of({"auto", "input_channels", "output_channels", "space", "batch"})
                     .defaults_to("\"auto\""));
  keys.push_back(grad_y_key());
  return {{"conv3d", "3-D convolution, as torch.nn.functional.conv3d; makes y [B, O, T', H', W']", keys},
          draft,
          conv3d::kernels().names()};
}

}  // namespace shardops::run
