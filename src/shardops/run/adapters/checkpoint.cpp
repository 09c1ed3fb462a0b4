#include "shardops/run/adapters/checkpoint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "shardops/nn/vae/strategies/strategy.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

/// A decode that can be planned again with other ranks or tiles.
struct Decode {
  std::unique_ptr<vae::Strategy> strategy() const { return vae::choose_strategy(model, z, options, operand, ranks); }

  /// With a rank's parts of z and of the video. Infinite where the options are refused.
  double bytes() const {
    try {
      auto const plan = strategy();
      double most = 0;
      for (int const rank : {0, ranks / 2, ranks - 1}) {
        most = greater(most, plan->cost(rank).workspace_bytes +
                                 static_cast<double>(volume(plan->latent_part(rank)) * size_of(operand)) +
                                 static_cast<double>(volume(plan->part(rank)) * size_of(options.output_type)));
      }
      return most;
    } catch (InputError const&) {
      return HUGE_VAL;
    }
  }

  std::shared_ptr<vae::Model const> model;
  Shape z;
  CheckpointDecodeOptions options;
  Element operand;
  int ranks;
};

std::string ranks_that_fit(Decode decode, double limit) {
  constexpr Index most_ranks = 1 << 16;
  Index const clips = decode.model->timing == vae::Timing::own_frame ? decode.z[2] : 1;
  auto const fits = [&](Index ranks) {
    decode.ranks = static_cast<int>(ranks);
    return decode.bytes() <= limit;
  };
  Range ranks{decode.ranks, lesser(decode.z[0] * clips * decode.z[3], most_ranks)};
  if (ranks.empty() || !fits(ranks.end)) return "";
  while (ranks.size() > 1) {
    Index const middle = ranks.begin + ranks.size() / 2;
    (fits(middle) ? ranks.end : ranks.begin) = middle;
  }
  return fmt::format("on {} ranks with as much memory each", ranks.end);
}

/// Shrinks the longer of H and W, or T where that is long and can be tiled, to multiples of 4 that suit the overlap.
std::string tile_that_fits(Decode decode, double limit) {
  vae::DiffusersTiles const kind = decode.model->diffusers_tiles;
  bool const in_time = kind == vae::DiffusersTiles::by_stride_and_in_time;
  CheckpointDecodeOptions& options = decode.options;
  options.tile = {decode.z[2], decode.z[3], decode.z[4]};
  options.blend = kind == vae::DiffusersTiles::none ? TileBlend::seamless : TileBlend::diffusers;
  options.spatial_overlap = 0.25;
  options.temporal_overlap = in_time ? 0.25 : 0;
  options.first_frame_as_image = false;
  auto& [frames, height, width] = options.tile;
  auto const shrink = [](Index& side) { side = greater<Index>(side * 3 / 16 * 4, 4); };
  while (greater(height, width) > 4 || (in_time && frames > 4)) {
    if (in_time && frames > greater<Index>(4, greater(height, width) / 2)) {
      shrink(frames);
    } else {
      height = greater(height, width);
      shrink(height);
      width = height;
    }
    if (decode.bytes() > limit) continue;
    return fmt::format("with tile = {}, spatial_overlap = 0.25{} and blend = \"{}\"",
                       to_string({frames, height, width}), in_time ? ", temporal_overlap = 0.25" : "",
                       options.blend == TileBlend::seamless ? "seamless" : "diffusers");
  }
  return "";
}

std::string cure_for(Decode const& decode, double limit) {
  std::vector<std::string> cures;
  for (std::string const& cure : {ranks_that_fit(decode, limit), tile_that_fits(decode, limit)}) {
    if (!cure.empty()) cures.push_back(cure);
  }
  if (!cures.empty()) return fmt::format("It would fit {}", fmt::join(cures, ", or "));
  Decode least = decode;
  least.z = {1, decode.z[1], 1, 1, 1};
  least.options.tile = {};
  return fmt::format(
      "No rank count or tile alone would do. Each rank needs {} for the weights, so give a node fewer ranks with more "
      "threads",
      format_bytes(least.bytes()));
}

std::shared_ptr<vae::Model const> open_model(std::string const& folder) {
  try {
    return std::make_shared<vae::Model const>(folder);
  } catch (InputError const& error) {
    throw InputError("checkpoint", std::string("checkpoint: ") + error.what());
  }
}

}  // namespace

Blueprint draft_checkpoint(deck::Keys const& keys, StepContext& context, Shape const& z,
                           TiledDecodeOptions const& tiles) {
  if (keys.has("kernel_name"))
    throw InputError("kernel_name", "a checkpoint has one set of kernels for each run.kernel: leave kernel_name out");
  CheckpointDecodeOptions options{tiles};
  options.unscale = keys.flag("unscale");
  options.tf32 = context.tf32();
  options.workspace_bytes = context.workspace_bytes(options.workspace_bytes);
  Decode const decode{open_model(keys.text("checkpoint")), z, options, context.precision(), context.ranks()};
  std::shared_ptr<vae::Strategy const> const strategy = decode.strategy();

  Blueprint blueprint;
  blueprint.inputs = {{"z", z, decode.operand, [strategy](int rank) { return strategy->latent_part(rank); }}};
  blueprint.outputs = {
      {"video", strategy->video, options.output_type, [strategy](int rank) { return strategy->part(rank); }}};
  blueprint.inputs[0].sample_axis = blueprint.outputs[0].sample_axis = 0;
  blueprint.decomposition = strategy->decomposition;
  blueprint.flops = strategy->flops;
  blueprint.warnings = strategy->warnings;
  blueprint.files = decode.model->checkpoint.files();
  blueprint.cost = [strategy](int rank) { return strategy->cost(rank); };
  blueprint.cure_for_memory = [decode](double limit) { return cure_for(decode, limit); };
  blueprint.build = [strategy](Comm const& comm, Shards const& inputs, Shards const& outputs) {
    return Plan{[run = strategy->build(Space(), comm), latents = inputs["z"].memory.data(),
                 video = outputs["video"].memory.data()](Space const& space) { run(space, latents, video); },
                strategy->algorithm,
                {}};
  };
  return blueprint;
}

}  // namespace shardops::run
