#include "shardops/ops/conv3d/conv3d.hpp"

#include <fmt/format.h>

#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"
#include "shardops/run/adapters/conv3d_keys.hpp"

namespace shardops::run {
namespace {

using Partition = Conv3dPartition;
using SharedDecomposition = std::shared_ptr<conv3d::Decomposition const>;

enum class PartitionKey { automatic, input_channels, output_channels, space };

/// A slice of every group's channels is a box of x for each batch item and group, and each is read on its own.
constexpr Index most_slices = Index{1} << 16;

Partition partition_of(PartitionKey key, conv3d::Geometry const& geometry, int ranks) {
  Index const slices = geometry.groups > 1 && geometry.inputs > 1 && ranks > 1 ? geometry.batch * geometry.groups : 1;
  if (key == PartitionKey::output_channels) return Partition::output_channels;
  // Every element of a step's output is on one rank, so there is no need to gather the sums.
  if (key == PartitionKey::input_channels) {
    if (slices <= most_slices) return Partition::input_channels_scattered;
    throw InputError("partition",
                     fmt::format("partition = input_channels would cut x into {} slices a rank (batch times "
                                 "groups), above the limit of {}: use auto",
                                 slices, most_slices));
  }
  Partition best =
      conv3d::cheapest_partition(geometry, ranks, {Partition::frames, Partition::rows, Partition::columns});
  if (key == PartitionKey::space) return best;
  best = conv3d::cheapest_partition(geometry, ranks, {best, Partition::output_channels});
  if (slices > most_slices) return best;
  return conv3d::cheapest_partition(geometry, ranks, {best, Partition::input_channels_scattered});
}

/// The shard of x as the library sees it. It is a box of the whole unless it has slices of several groups.
Box x_box(conv3d::Decomposition const& decomposition, int rank) {
  conv3d::Geometry const& whole = decomposition.whole();
  Range const groups = decomposition.groups(rank);
  Range const own = decomposition.shard(rank);
  Box box = whole.input_patch().box({groups.begin * whole.inputs, groups.end * whole.inputs});
  if (conv3d::splits_input_channels(decomposition.partition()))
    box[1] = {own.begin, own.begin + whole.groups * own.size()};
  if (int const axis = conv3d::split_axis(decomposition.partition()); axis >= 0) box[2 + axis] = own;
  return box;
}

std::vector<Box> x_boxes(conv3d::Decomposition const& decomposition, int rank) {
  conv3d::Geometry const& whole = decomposition.whole();
  Range const own = decomposition.shard(rank);
  Box box = x_box(decomposition, rank);
  if (!decomposition.sums_partials() || whole.groups == 1 || own.empty() || own.size() == whole.inputs) return {box};
  std::vector<Box> boxes;
  for (Index item = 0; item < whole.batch; ++item) {
    for (Index first = 0; first < whole.groups * whole.inputs; first += whole.inputs) {
      box[0] = {item, item + 1};
      box[1] = {first + own.begin, first + own.end};
      boxes.push_back(box);
    }
  }
  return boxes;
}

std::string in_words(Partition partition, int ranks) {
  if (ranks == 1) return "one rank";
  if (int const axis = conv3d::split_axis(partition); axis >= 0)
    return fmt::format("space: {} with halos", "THW"[axis]);
  return partition == Partition::output_channels ? "output channels" : "input channels, reduce-scatter";
}

template <class T>
Plan plan_of(Comm const& comm, conv3d::Decomposition const& decomposition, Conv3dOptions const& options,
             Shards const& inputs, Shards const& outputs) {
  Shape const shape = extents(x_box(decomposition, comm.rank()));
  auto const convolution =
      std::make_shared<Conv3d<T>>(comm, decomposition.partition(), shape, inputs["weight"].view<T, 5>(),
                                  inputs["bias"].view<Real<T>, 1>(), options);
  In<T, 5> const x = view_of(inputs["x"].data<T>(), shape[0], shape[1], shape[2], shape[3], shape[4]);
  Out<Real<T>, 5> const y = outputs["y"].view<Real<T>, 5>();
  std::string algorithm = comm.broadcast(convolution->algorithm(), 0);
  if (comm.size() > 1) algorithm += "; " + in_words(decomposition.partition(), comm.size());
  return {[convolution, x, y](Space const& space) { convolution->run(space, x, y); }, algorithm, {}};
}

Blueprint draft(deck::Keys const& keys, StepContext& context) {
  Shape const x_shape = context.shape(keys, "x", {"B", "C", "T", "H", "W"}, true);
  Conv3dSettings settings = conv3d_settings(keys, context, x_shape);
  settings.options.kernel_name = kernel_name_of(keys);
  Shape const& weight_shape = settings.weight_shape;
  auto const geometry = conv3d::geometry_of(x_shape, weight_shape, settings.options);
  int const ranks = context.ranks();
  Element const operand = context.precision();
  // Refuses a bad kernel_name here, where its line is known.
  conv3d::kernels().choose(conv3d::Problem{geometry, geometry.extent(), operand, settings.options});
  Partition const partition = partition_of(keys.choice<PartitionKey>("partition"), geometry, ranks);
  SharedDecomposition const decomposition = std::make_shared<conv3d::Decomposition>(
      geometry, partition, conv3d::even_shards(geometry, partition, ranks), operand, settings.options);

  bool const by_outputs = partition == Partition::output_channels;
  bool const by_space = conv3d::split_axis(partition) >= 0;
  Blueprint blueprint;
  blueprint.inputs = {{"x", x_shape, operand, [decomposition](int rank) { return x_boxes(*decomposition, rank); }},
                      {"weight", weight_shape, operand,
                       by_space ? replicated(weight_shape) : split_along(weight_shape, by_outputs ? 0 : 1, ranks)}};
  if (settings.has_bias) {
    Shape const shape{weight_shape[0]};
    blueprint.inputs.push_back(
        {"bias", shape, real_of(operand), by_outputs ? split_along(shape, 0, ranks) : replicated(shape)});
  }
  blueprint.outputs = {{"y", settings.output_shape, real_of(operand),
                        [decomposition](int rank) { return std::vector<Box>{decomposition->output_box(rank)}; }}};
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  blueprint.decomposition = in_words(partition, ranks);
  blueprint.flops = 2 * conv3d::real(geometry.weights()) * conv3d::positions_in(geometry.extent());
  blueprint.cost = [decomposition](int rank) { return decomposition->cost(rank); };
  blueprint.build = [decomposition, operand, options = settings.options](Comm const& comm, Shards const& inputs,
                                                                         Shards const& outputs) {
    return visit_real(
        operand, [&](auto value) { return plan_of<decltype(value)>(comm, *decomposition, options, inputs, outputs); });
  };
  return blueprint;
}

}  // namespace

Adapter conv3d_adapter() {
  std::vector<deck::Key> keys = conv3d_keys();
  keys.emplace(keys.begin(), "x", deck::Type::tensor, "the input, [B, C, T, H, W]");
  keys.push_back(deck::Key("partition", deck::Type::choice, "what the ranks split; auto takes the cheapest")
                     .one_of({"auto", "input_channels", "output_channels", "space"})
                     .defaults_to("\"auto\""));
  return {{"conv3d", "3-D convolution, as torch.nn.functional.conv3d; makes y [B, O, T', H', W']", keys},
          draft,
          conv3d::kernels().names()};
}

}  // namespace shardops::run
