// Wan 2.1 and 2.2. Norms and attention stay within a frame, and convolutions are causal, so it streams through time.

#include <fmt/format.h>

#include "shardops/nn/vae/models/model.hpp"

namespace shardops::vae {
namespace {

Norm wan_norm(std::string const& name) { return {NormKind::rms, 1, 1e-12, name + ".gamma"}; }

Convolve wan_conv(std::string const& name, std::string const& norm) {
  return {{name}, {3, 3}, then_silu(wan_norm(norm))};
}

Value wan_resnet(Model& model, Value x, Index width, std::string const& name) {
  Value const inner = model.convolve(x, width, wan_conv(name + ".conv1", name + ".norm1"));
  if (width != model.channels(x)) x = model.convolve(x, width, {{name + ".conv_shortcut"}});
  return model.convolve(inner, width, wan_conv(name + ".conv2", name + ".norm2"), x);
}

Value wan_attention(Model& model, Value x, std::string const& name) {
  Index const width = model.channels(x);
  Value const qkv = model.convolve(x, 3 * width, {{name + ".to_qkv"}, {}, wan_norm(name + ".norm")});
  return model.convolve(model.attend(qkv, {1, Reach::own_frame}), width, {{name + ".proj"}}, x);
}

Value wan_upsample(Model& model, Value x, Index width, bool in_time, std::string const& name) {
  if (in_time) {
    // Each frame but the first becomes two.
    Index const half = model.channels(x);
    Stencil along_time{3, 1};
    along_time.hides_first_frame = true;
    x = model.rearrange(
        model.convolve(x, 2 * half, {{name + ".time_conv"}, along_time}), half, {2, 1},
        [half](Index t, Index /*h*/, Index /*w*/, Index c) { return t * half + c; }, Rearrange::Other::first_frame, x);
  }
  return model.convolve(x, width, {{name + ".resample.1"}, {1, 3}, {}, {1, 2}});
}

/// Wan 2.2 goes round a level by repeating its input's channels until they fill the larger frames.
Value wan_shortcut(Model& model, Value from, Value x, Index time) {
  Index const repeats = model.channels(x) * time * 4 / model.channels(from);
  auto const source = [=](Index t, Index h, Index w, Index c) { return (((c * time + t) * 2 + h) * 2 + w) / repeats; };
  return model.rearrange(from, model.channels(x), {time, 2}, source, Rearrange::Other::added, x);
}

}  // namespace

void describe_wan(Model& model, Config& config) {
  Index const channels = config.count("z_dim", 16);
  Index const base = config.count("decoder_base_dim", config.count("base_dim", 96));
  std::vector<Index> const factors = config.counts("dim_mult", {1, 2, 4, 4});
  std::vector<bool> const in_time = config.flags("temperal_downsample", {false, true, true});
  Index const resnets = config.count("num_res_blocks", 2, 0) + 1, outputs = config.count("out_channels", 3);
  bool const has_shortcuts = config.flag("is_residual", false);
  Index const patch = model.patch = config.count("patch_size", 1);
  if (in_time.size() + 1 < factors.size()) config.refuse("temperal_downsample", "is too short for dim_mult");
  if (outputs % (patch * patch) != 0) config.refuse("patch_size", "does not suit out_channels");
  config.ignore(
      {"attn_scales", "dropout", "in_channels", "scale_factor_temporal", "scale_factor_spatial", "clip_output"});
  model.latent_scale = config.reals("latents_std", {});
  model.latent_shift = config.reals("latents_mean", {});
  model.timing = Timing::earlier_frames;
  model.diffusers_tiles = DiffusersTiles::by_stride;
  model.clamps = true;

  Value x = model.convolve(model.latent(channels), channels, {{"post_quant_conv"}});
  x = model.convolve(x, base * factors.back(), {{"decoder.conv_in"}, {3, 3}});
  x = wan_resnet(model, x, model.channels(x), "decoder.mid_block.resnets.0");
  x = wan_attention(model, x, "decoder.mid_block.attentions.0");
  x = wan_resnet(model, x, model.channels(x), "decoder.mid_block.resnets.1");
  for (Index level = 0; level < static_cast<Index>(factors.size()); ++level) {
    std::string const name = fmt::format("decoder.up_blocks.{}", level);
    Index const width = base * factors.rbegin()[level];
    Value const before = x;
    for (Index i = 0; i < resnets; ++i) x = wan_resnet(model, x, width, fmt::format("{}.resnets.{}", name, i));
    if (level + 1 == static_cast<Index>(factors.size())) break;
    Index const time = in_time.rbegin()[level] ? 2 : 1;
    if (has_shortcuts) {
      if (width * time * 4 % model.channels(before) != 0) config.refuse("dim_mult", "does not suit is_residual");
      x = wan_shortcut(model, before, wan_upsample(model, x, width, time > 1, name + ".upsampler"), time);
    } else {
      if (width < 2) config.refuse("dim_mult", "leaves a level no channels");
      x = wan_upsample(model, x, width / 2, time > 1, name + ".upsamplers.0");
    }
  }
  x = model.convolve(x, outputs, wan_conv("decoder.conv_out", "decoder.norm_out"));
  if (patch == 1) return;
  model.rearrange(x, outputs / (patch * patch), {1, patch},
                  [patch](Index /*t*/, Index h, Index w, Index c) { return (c * patch + w) * patch + h; });
}

}  // namespace shardops::vae
