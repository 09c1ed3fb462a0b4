#include "shardops/nn/vae/strategies/strategy.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/ops/tiled/plan/tiling.hpp"

namespace shardops::vae {
namespace {

void require_scaling(Model const& model) {
  if (model.latent_scale.empty()) {
    throw InputError("unscale",
                     fmt::format("unscale = true, but the config.json of this {} has no latents_std or scaling_factor",
                                 model.family));
  }
  for (auto const* const values : {&model.latent_scale, &model.latent_shift}) {
    if (values->size() > 1 && static_cast<Index>(values->size()) != model.channels(0)) {
      throw InputError("unscale",
                       fmt::format("config.json has {} values in latents_mean or latents_std, for {} channels",
                                   values->size(), model.channels(0)));
    }
    if (!std::all_of(values->begin(), values->end(),
                     [](double value) { return std::isfinite(static_cast<float>(value)); }))
      throw InputError("unscale", "the scaling in config.json is not finite, as with a scaling_factor of 0");
  }
}

void take_factor(char const* key, Index& given, Index own) {
  if (given != 1 && given != own)
    throw InputError(key, fmt::format("{} = {}, but the model has {}: leave the key out", key, given, own));
  given = own;
}

void require_suits(Model const& model, Shape const& z, CheckpointDecodeOptions const& options, Element operand) {
  tiled::require_five_sides("z", z);
  if (z[1] != model.channels(0)) {
    throw InputError(
        "z", fmt::format("z has the shape {}, but this {} takes [B, {}, T, H, W]{}", to_string(z), model.family,
                         model.channels(0),
                         z[2] == model.channels(0) ? ": its channels seem to lie on T, so permute or reshape it" : ""));
  }
  if (operand == Element::float64)
    throw InputError("decoder", "a checkpoint is decoded in float32 or bfloat16, and not in float64");
  Element const output = options.output_type;
  if (output != Element::bfloat16 && output != Element::float32 && output != Element::uint8)
    throw InputError("output_type", fmt::format("output_type = {} is not uint8, bfloat16 or float32", name_of(output)));
  for (Form const& form : model.forms) {
    // All sizes below are at most this one.
    checked_product(volume(Shape{greater<Index>(z[0], 1), z[2], z[3], z[4]}),
                    64 * form.time * form.space * form.space * (form.channels + 16));
  }
  if (options.unscale) require_scaling(model);
  if (options.blend == TileBlend::diffusers && model.diffusers_tiles == DiffusersTiles::none)
    throw InputError(
        "blend", fmt::format("diffusers has no {}, and so no blend for it: use seamless or reference", model.family));
}

}  // namespace

std::unique_ptr<Strategy> choose_strategy(std::shared_ptr<Model const> model, Shape const& z,
                                          CheckpointDecodeOptions const& options, Element operand, int ranks) {
  require_suits(*model, z, options, operand);
  Request request{
      {std::move(model), {resolve(options.kernel), operand, options.tf32, options.workspace_bytes}, options.unscale},
      z,
      options,
      ranks};
  Form const& last = request.model().forms.back();
  take_factor("spatial_upsample", request.options.spatial_upsample, last.space);
  take_factor("temporal_upsample", request.options.temporal_upsample, last.time);
  take_factor("sr_ratio", request.options.sr_ratio, 1);
  request.options.replicate = false;

  bool const has_tiles = options.tile != std::array<Index, 3>{};
  auto strategy = !has_tiles                              ? untiled(request)
                  : options.blend == TileBlend::diffusers ? diffusers_tiles(request)
                                                          : blended_tiles(request);
  strategy->algorithm =
      fmt::format("{}, {}, {}", request.model().family, strategy->algorithm,
                  request.recipe.settings.kernel == Kernel::simd ? "winograd (simd)" : "direct (team)");
  strategy->warnings.insert(strategy->warnings.end(), request.model().warnings.begin(), request.model().warnings.end());
  if (!has_tiles && (options.spatial_overlap != 0 || options.temporal_overlap != 0))
    strategy->warnings.emplace_back("without tile the decode is untiled, and the overlaps have no effect");
  return strategy;
}

}  // namespace shardops::vae
