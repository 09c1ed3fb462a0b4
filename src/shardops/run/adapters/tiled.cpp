#include "shardops/ops/tiled/tiled_decode.hpp"

#include <fmt/core.h>

#include <memory>

#include "shardops/core/error.hpp"
#include "shardops/ops/tiled/dist/stitcher.hpp"
#include "shardops/ops/tiled/trilinear.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/adapters/layer_decoder.hpp"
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
      "a video latent decoded in overlapping tiles, which are blended into one video",
      {Key("z", Type::tensor, "the latent, [B, C, T, H, W]"),
       Key("tile", Type::integers, "a tile's sides along T, H and W, in latent samples").of_length(3).at_least(1),
       overlap("spatial_overlap", "the share of a tile that the next one along H or W covers too"),
       overlap("temporal_overlap", "the same along T"),
       Key("spatial_upsample", Type::integer, "how much the decoder enlarges H and W").at_least(1),
       Key("temporal_upsample", Type::integer, "how much the decoder enlarges T").at_least(1),
       Key("sr_ratio", Type::integer, "multiplies spatial_upsample").at_least(1).defaults_to("1"),
       Key("first_frame_as_image", Type::flag, "makes tiles one frame longer").defaults_to("false"),
       Key("blend", Type::choice, "reference has the PyTorch program's roundings, sizes and steps at tile corners")
           .one_of({"reference", "seamless"})
           .defaults_to("\"reference\""),
       Key("output_type", Type::choice, "the type of the video; float64 needs a float64 run")
           .one_of({"bfloat16", "float32", "float64"})
           .defaults_to("\"bfloat16\""),
       Key("decoder", Type::choice, "trilinear enlarges the first three channels; layers runs the [[step.layer]] list")
           .one_of({"trilinear", "layers"})
           .defaults_to("\"trilinear\""),
       Key("layer", Type::tables, "the layers of the decoder, in order").of_kinds(layers::layer_schemas()).optional()}};
}

TiledDecodeOptions options_of(Keys const& keys, Kernel kernel) {
  constexpr Element output_types[] = {Element::bfloat16, Element::float32, Element::float64};
  TiledDecodeOptions options;
  options.tile = keys.sides<3>("tile");
  options.spatial_overlap = keys.real("spatial_overlap");
  options.temporal_overlap = keys.real("temporal_overlap");
  options.spatial_upsample = keys.integer("spatial_upsample");
  options.temporal_upsample = keys.integer("temporal_upsample");
  options.sr_ratio = keys.integer("sr_ratio");
  options.first_frame_as_image = keys.flag("first_frame_as_image");
  options.blend = keys.choice<TileBlend>("blend");
  options.output_type = output_types[keys.choice<int>("output_type")];
  options.kernel = kernel;
  return options;
}

std::string grid_of(tiled::Tiling const& tiling) {
  return fmt::format("{} x {} x {} tiles", tiling.axes[0].tiles(), tiling.axes[1].tiles(), tiling.axes[2].tiles());
}

/// An empty network stands for the trilinear decoder.
template <class T>
Plan build(Comm const& comm, tiled::Tiling const& tiling, layers::Network const& network, Shards const& inputs,
           Shard const& video) {
  std::shared_ptr<TileDecoder<T>> decoder;
  if (!network.empty())
    decoder = layers::make_decoder<T>(network, tiling.largest_tile(), inputs, tiling.options.kernel);
  auto const plan = std::make_shared<TiledDecode<T>>(comm, tiling.z, tiling.options, decoder);
  In<T, 5> const z = inputs["z"].view<T, 5>();
  VideoOut const part = visit_real(tiling.options.output_type, [&](auto value) {
    return VideoOut(view_of(video.data<decltype(value)>(), video.size()));
  });
  return {[plan, z, part](Space const& space) { plan->run(space, z, part); }, plan->algorithm(), {}};
}

/// What the two decoders' blueprints share.
void finish(Blueprint& blueprint, tiled::Tiling const& tiling, layers::Network const& network, Layout const& layout) {
  blueprint.outputs = {{"video", tiling.video, tiling.options.output_type, layout}};
  blueprint.warnings = tiling.warnings();
  blueprint.build = [tiling, network](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return visit_real(tiling.operand_type, [&](auto value) {
      return build<decltype(value)>(comm, tiling, network, inputs, outputs["video"]);
    });
  };
}

void draft_trilinear(Blueprint& blueprint, tiled::Tiling const& tiling, int ranks) {
  blueprint.decomposition =
      fmt::format("{}; the video split along {}", grid_of(tiling), "BCTHW"[tiled::trilinear_split_axis(tiling, ranks)]);
  blueprint.cost = [cost = tiled::trilinear_cost(tiling)](int /*rank*/) { return cost; };
  finish(blueprint, tiling, {}, [tiling, ranks](int rank) { return tiled::trilinear_part(tiling, rank, ranks); });
}

void require_enlargement(tiled::Schedule const& schedule, layers::Network const& network) {
  for (Shape const& tile : schedule.tile_shapes({0, schedule.tiling().tiles()})) {
    Shape const made = layers::value_shapes(network, tile).back();
    Shape const needed = schedule.tiling().decoded_shape(tile);
    if (made == needed) continue;
    throw InputError("layer", fmt::format("the layers turn a tile of {} into {}, but temporal_upsample, "
                                          "spatial_upsample and sr_ratio ask for {}",
                                          to_string(tile), to_string(made), to_string(needed)));
  }
}

void draft_layers(Blueprint& blueprint, tiled::Tiling const& tiles, Keys const& keys, StepContext& context) {
  Shape const largest = tiles.largest_tile();
  layers::Network const network = layers::read_network(keys.tables("layer"), context, largest, blueprint.inputs);
  Index const channels = layers::value_shapes(network, largest).back()[1];
  tiled::Tiling const tiling(tiles.z, tiles.options, channels, tiles.operand_type);
  auto const schedule = std::make_shared<tiled::Schedule>(tiling, context.ranks());
  require_enlargement(*schedule, network);

  blueprint.decomposition = grid_of(tiling) + ", dealt out by size";
  blueprint.flops = layers::flops(network, largest) * static_cast<double>(schedule->load({0, tiling.tiles()})) /
                    static_cast<double>(schedule->load({0, 1}));
  blueprint.cost = [schedule, decoder = layers::decoder_bytes(network, largest, tiling.operand_type)](int rank) {
    Cost cost = tiled::stitch_cost(*schedule, rank);
    if (!schedule->tiles_of(rank).empty()) cost.workspace_bytes += decoder;
    return cost;
  };
  finish(blueprint, tiling, network, [schedule](int rank) { return tiled::stitched_part(*schedule, rank); });
}

Blueprint draft(Keys const& keys, StepContext& context) {
  bool const has_layers = keys.has("layer") && !keys.tables("layer").empty();
  if (has_layers != (keys.text("decoder") == "layers")) {
    throw InputError("decoder", has_layers ? "decoder = \"trilinear\" would ignore the step's [[step.layer]] tables: "
                                             "set decoder = \"layers\", or remove them"
                                           : "decoder = \"layers\" needs at least one [[step.layer]] table");
  }
  Shape const z = context.shape(keys, "z", {"B", "C", "T", "H", "W"}, true);
  tiled::Tiling const tiling(z, options_of(keys, context.kernel()), tiled::trilinear_channels, context.precision());
  Blueprint blueprint;
  blueprint.inputs = {{"z", z, context.precision(), replicated(z)}};
  if (has_layers) {
    draft_layers(blueprint, tiling, keys, context);
  } else {
    draft_trilinear(blueprint, tiling, context.ranks());
  }
  return blueprint;
}

}  // namespace

Adapter tiled_adapter() { return {schema(), draft}; }

}  // namespace shardops::run
