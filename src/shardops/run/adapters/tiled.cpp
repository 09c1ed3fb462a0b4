#include "shardops/ops/tiled/tiled_decode.hpp"

#include <fmt/format.h>

#include <memory>
#include <optional>

#include "shardops/core/error.hpp"
#include "shardops/ops/tiled/arithmetic.hpp"
#include "shardops/ops/tiled/kernel.hpp"
#include "shardops/ops/tiled/plan/split.hpp"
#include "shardops/ops/tiled/plan/strip_layout.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/adapters/checkpoint.hpp"
#include "shardops/run/adapters/layer_keys.hpp"

namespace shardops::run {
namespace {

using deck::Key;
using deck::Keys;
using deck::Type;

deck::Schema schema() {
  auto const overlap = [](char const* name, char const* meaning) {
    return Key(name, Type::real, meaning).at_least(0).below(1).defaults_to("0.0");
  };
  return {
      "tiled_decode",
      "a video latent decoded in overlapping tiles, which are blended into one video, or by a checkpoint as a whole",
      {Key("z", Type::tensor, "the latent, [B, C, T, H, W]"),
       Key("tile", Type::integers, "a tile's sides along T, H and W, in latent samples")
           .of_length(3)
           .at_least(1)
           .optional("required; a checkpoint decodes untiled"),
       overlap("spatial_overlap", "the share of a tile that the next one along H or W covers too"),
       overlap("temporal_overlap", "the same along T"),
       Key("spatial_upsample", Type::integer, "how much the decoder enlarges H and W")
           .at_least(1)
           .optional("required; a checkpoint has its own"),
       Key("temporal_upsample", Type::integer, "how much the decoder enlarges T")
           .at_least(1)
           .optional("required; a checkpoint has its own"),
       Key("sr_ratio", Type::integer, "multiplies spatial_upsample").at_least(1).defaults_to("1"),
       Key("first_frame_as_image", Type::flag, "makes tiles one frame longer").defaults_to("false"),
       Key("blend", Type::choice,
           "reference has the PyTorch program's roundings, sizes and steps at tile corners; diffusers is a "
           "checkpoint's own")
           .one_of({"reference", "seamless", "diffusers"})
           .defaults_to("\"reference\""),
       Key("output_type", Type::choice,
           "the type of the video; float64 needs a float64 run, and uint8 is 127.5 (v + 1)")
           .one_of({"bfloat16", "float32", "float64", "uint8"})
           .defaults_to("\"bfloat16\""),
       Key("decoder", Type::choice,
           "trilinear enlarges the first three channels; layers runs the [[step.layer]] list; checkpoint is a trained "
           "model")
           .one_of({"trilinear", "layers", "checkpoint"})
           .defaults_to("\"trilinear\""),
       Key("checkpoint", Type::folder, "the model's config.json and safetensors").optional(),
       Key("unscale", Type::flag, "first undoes the diffusion model's scaling of z, as the checkpoint gives it")
           .defaults_to("false"),
       Key("layer", Type::tables, "the layers of the decoder, in order").of_kinds(layer_schemas()).optional()}};
}

TiledDecodeOptions options_of(Keys const& keys, Kernel kernel) {
  constexpr Element output_types[] = {Element::bfloat16, Element::float32, Element::float64, Element::uint8};
  TiledDecodeOptions options;
  if (keys.has("tile")) options.tile = keys.sides<3>("tile");
  options.spatial_overlap = keys.real("spatial_overlap");
  options.temporal_overlap = keys.real("temporal_overlap");
  if (keys.has("spatial_upsample")) options.spatial_upsample = keys.integer("spatial_upsample");
  if (keys.has("temporal_upsample")) options.temporal_upsample = keys.integer("temporal_upsample");
  options.sr_ratio = keys.integer("sr_ratio");
  options.first_frame_as_image = keys.flag("first_frame_as_image");
  options.blend = keys.choice<TileBlend>("blend");
  options.output_type = output_types[keys.choice<int>("output_type")];
  options.kernel = kernel;
  options.kernel_name = kernel_name_of(keys);
  return options;
}

/// `within_team` says how ranks share a sample.
std::string decomposition_of(tiled::Tiling const& tiling, tiled::Teams const& teams, std::string const& within_team) {
  std::string const grid =
      fmt::format("{} x {} x {} tiles", tiling.axes[0].tiles(), tiling.axes[1].tiles(), tiling.axes[2].tiles());
  if (teams.count == 1) return grid + within_team;
  if (teams.count == teams.ranks) return "whole samples to each rank, in " + grid;
  return fmt::format("samples to {} teams of ranks, then {}{}", teams.count, grid, within_team);
}

/// What the two decoders' blueprints share. Without `make_network` the decoder is trilinear.
template <class T, class Split>
void finish(Blueprint& blueprint, tiled::Tiling const& tiling, std::shared_ptr<Split> const& split,
            MakeNetwork<T> const& make_network) {
  blueprint.inputs[0].layout = [split](int rank) { return split->latent_part(rank); };
  blueprint.outputs = {
      {"video", tiling.video, tiling.options.output_type, [split](int rank) { return split->part(rank); }}};
  blueprint.warnings = tiling.warnings();
  blueprint.build = [tiling, make_network](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    auto const decoder = make_network ? make_network(inputs) : nullptr;
    auto const plan = std::make_shared<TiledDecode<T>>(comm, tiling.z, tiling.options, decoder);
    In<T, 1> const z = view_of(inputs["z"].data<T>(), volume(inputs["z"].boxes));
    Shard const& video = outputs["video"];
    VideoOut const part = tiled::visit_video_type(tiling.options.output_type, [&](auto value) {
      return VideoOut(view_of(video.data<decltype(value)>(), volume(video.boxes)));
    });
    return Plan{[plan, z, part](Space const& space) { plan->run_on_part(space, z, part); }, plan->algorithm(), {}};
  };
}

double kernel_bytes(tiled::Problem const& problem) { return tiled::kernels().choose(problem).memory(problem).total(); }

template <class T>
void draft_trilinear(Blueprint& blueprint, tiled::Tiling const& tiling, int ranks) {
  auto const split = std::make_shared<tiled::TrilinearSplit>(tiling, ranks);
  tiled::Teams const frames = split->frames_of(split->teams()[0]);
  std::string const axes = frames.count == frames.ranks ? "T" : frames.count == 1 ? "H" : "T and H";
  blueprint.decomposition = decomposition_of(tiling, split->teams(), "; the video split along " + axes);
  blueprint.cost = [bytes = kernel_bytes({tiling, false, tiling.planes() > 0})](int /*rank*/) { return Cost{bytes}; };
  finish<T>(blueprint, tiling, split, {});
}

template <class T>
void require_enlargement(tiled::TileAssignment const& assignment, nn::Network<T> const& network) {
  for (Shape const& tile : assignment.tile_shapes({0, assignment.tiling().tiles()})) {
    Shape const made = network.output_shape(tile);
    Shape const needed = assignment.tiling().decoded_shape(tile);
    if (made == needed) continue;
    throw InputError("layer", fmt::format("the layers turn a tile of {} into {}, but temporal_upsample, "
                                          "spatial_upsample and sr_ratio ask for {}",
                                          to_string(tile), to_string(made), to_string(needed)));
  }
}

/// How many tiles to decode at once, if one takes `bytes`. Small tiles would leave a GPU idle between launches.
Index tiles_to_stack(tiled::TileSplit const& split, double bytes, StepContext const& context) {
  constexpr Index enough_bytes = Index{1} << 30;
  if (context.kernel() != Kernel::team) return 1;
  Index const busiest = greater<Index>(split.most_tiles(), 1);
  double const room = static_cast<double>(lesser(enough_bytes, context.workspace_bytes(enough_bytes)));
  auto const most = static_cast<Index>(clamped<double>(room / bytes, 1, tiled::most_stacked_tiles));
  return ceil_div(busiest, ceil_div(busiest, most));
}

template <class T>
void draft_layers(Blueprint& blueprint, tiled::Tiling const& tiles, Keys const& keys, StepContext& context) {
  Shape largest = tiles.largest_tile();
  largest[0] = tiled::TileSplit::teams_for(tiles, context.ranks())[0].samples.size();
  std::optional<nn::Network<T>> network(largest);
  MakeNetwork<T> make_network = read_layers(keys, context, *network, blueprint.inputs);
  tiled::Tiling const tiling(tiles.z, tiles.options, network->channels(), tiles.operand);
  auto const split = std::make_shared<tiled::TileSplit>(tiling, context.ranks(), network->largest_batch() > 0);
  tiled::TileSplit::Member const first = split->member(0);
  tiled::TileAssignment const& first_team = first.assignment;
  require_enlargement(first_team, *network);

  blueprint.decomposition = decomposition_of(tiling, split->teams(), ", dealt out by size");
  double const flops_per_sample = network->flops() / static_cast<double>(greater<Index>(largest[0], 1));
  blueprint.flops = flops_per_sample * static_cast<double>(tiling.z[0]) *
                    static_cast<double>(first_team.load({0, tiling.tiles()})) /
                    static_cast<double>(first_team.load({0, 1}));
  double const decoded_bytes =
      static_cast<double>(volume(first_team.tiling().decoded_shape(largest))) * sizeof(Real<T>);
  if (Index const count = tiles_to_stack(*split, network->memory_bytes() + decoded_bytes, context); count > 1) {
    largest[0] *= count;
    std::vector<Port> same_inputs;
    make_network = read_layers(keys, context, network.emplace(largest), same_inputs);
  }
  blueprint.cost = [split, batch = largest[0],
                    busy = network->memory_bytes() + kernel_bytes({tiling, true, true})](int rank) {
    Cost cost = split->cost(rank, batch);
    if (!split->member(rank).tiles.empty()) cost.workspace_bytes += busy;
    return cost;
  };
  finish<T>(blueprint, tiling, split, make_network);
}

void require_keys_of_decoder(Keys const& keys) {
  std::string const& decoder = keys.text("decoder");
  auto const require = [&](bool is_given, char const* owner, char const* what, char const* needed) {
    if (is_given == (decoder == owner)) return;
    throw InputError(
        "decoder",
        is_given ? fmt::format("decoder = \"{}\" would ignore the step's {}: set decoder = \"{}\", or remove that",
                               decoder, what, owner)
                 : fmt::format("decoder = \"{}\" needs {}", decoder, needed));
  };
  require(keys.has("checkpoint"), "checkpoint", "checkpoint",
          "the key checkpoint: the folder with the model's config.json");
  require(keys.has("layer") && !keys.tables("layer").empty(), "layers", "[[step.layer]] tables",
          "at least one [[step.layer]] table");
  if (decoder == "checkpoint") return;
  if (keys.flag("unscale"))
    throw InputError("unscale", "unscale = true needs decoder = \"checkpoint\", which knows the scaling");
  deck::Schema const all = schema();
  for (char const* const name : {"tile", "spatial_upsample", "temporal_upsample"}) {
    if (keys.has(name)) continue;
    Key const& key = *all.find(name);
    throw InputError(name,
                     fmt::format("tiled_decode needs the key {} ({}): {}", name, describe_type(key), key.meaning));
  }
}

Blueprint draft(Keys const& keys, StepContext& context) {
  require_keys_of_decoder(keys);
  Shape const z = context.shape(keys, "z", {"B", "C", "T", "H", "W"}, true);
  if (keys.has("checkpoint")) return draft_checkpoint(keys, context, z, options_of(keys, context.kernel()));
  bool const has_layers = keys.text("decoder") == "layers";
  tiled::Tiling const tiling(z, options_of(keys, context.kernel()), tiled::trilinear_channels, context.precision());
  Blueprint blueprint;
  blueprint.inputs = {{"z", z, context.precision(), {}}};
  visit_real(context.precision(), [&](auto value) {
    using T = decltype(value);
    has_layers ? draft_layers<T>(blueprint, tiling, keys, context)
               : draft_trilinear<T>(blueprint, tiling, context.ranks());
  });
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  return blueprint;
}

}  // namespace

Adapter tiled_adapter() { return {schema(), draft, tiled::kernels().names()}; }

}  // namespace shardops::run
