// Stable Diffusion and FLUX: an image decoder, which takes each frame by itself.

#include "shardops/nn/vae/models/kl_decoder.hpp"

namespace shardops::vae {

void describe_image(Model& model, Config& config) {
  KlDecoder decoder{{64}, 1, {1, 3}, "", Reach::own_frame};
  decoder.read(config, "UpDecoderBlock2D");
  Index const channels = config.count("latent_channels", 4);
  config.ignore({"sample_size", "force_upcast", "use_quant_conv"});
  model.timing = Timing::own_frame;
  model.diffusers_tiles = DiffusersTiles::by_overlap;

  // The pipelines of a model that has all of these apply the scaling factor as well as the deviations.
  model.latent_scale = config.reals("latents_std", {1});
  for (double& scale : model.latent_scale) scale /= config.real("scaling_factor", 0.18215);
  model.latent_shift = config.reals("latents_mean", {config.real("shift_factor", 0)});

  Value x = model.latent(channels);
  if (config.flag("use_post_quant_conv", true)) x = model.convolve(x, channels, {{"post_quant_conv"}});
  auto const last = static_cast<Index>(decoder.widths.size()) - 1;
  decoder.describe(model, x, [&](Index level) { return Enlargement{1, level < last ? 2 : 1}; });
}

}  // namespace shardops::vae
