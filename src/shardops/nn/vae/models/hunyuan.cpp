// HunyuanVideo: causal convolutions and attention, but group norms that see the whole clip.

#include "shardops/nn/vae/models/kl_decoder.hpp"

namespace shardops::vae {

void describe_hunyuan(Model& model, Config& config) {
  KlDecoder decoder{{128, 256, 512, 512}, 2, {3, 3, true}, ".conv", Reach::earlier_frames};
  decoder.read(config, "HunyuanVideoUpBlock3D");
  Index const channels = config.count("latent_channels", 16);
  Index const spatial_ratio = config.count("spatial_compression_ratio", 8);
  if (config.count("temporal_compression_ratio", 4) != 4)
    config.refuse("temporal_compression_ratio", "is not supported: only 4 is");
  model.latent_scale = {1 / config.real("scaling_factor", 0.476986)};
  model.timing = Timing::whole_clip;
  model.diffusers_tiles = DiffusersTiles::by_stride_and_in_time;

  auto const last = static_cast<Index>(decoder.widths.size()) - 1;
  Value const x = model.convolve(model.latent(channels), channels, {{"post_quant_conv"}});
  decoder.describe(model, x, [&](Index level) {
    return Enlargement{level >= last - 2 && level < last ? 2 : 1,
                       spatial_ratio >> lesser<Index>(level, 32) > 1 ? 2 : 1};
  });
}

}  // namespace shardops::vae
