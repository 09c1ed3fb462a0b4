// MAGI-1: a vision transformer, each of whose tokens becomes a block of pixels.

#include <fmt/format.h>

#include "shardops/nn/vae/models/model.hpp"

namespace shardops::vae {
namespace {

Norm layer_norm(std::string const& name) { return {NormKind::layer, 1, 1e-5, name + ".weight", name + ".bias"}; }

void refuse_other_transformers(Config& config) {
  if (config.flag("use_rope", false)) config.refuse("use_rope", "is not supported");
  if (config.has("qk_scale")) config.refuse("qk_scale", "is not supported");
  if (!config.flag("with_cls_token", true)) config.refuse("with_cls_token", "is not supported");
  if (!config.flag("conv_last_layer", false)) config.refuse("conv_last_layer", "is not supported: it must be true");
  // These are the encoder's, or for training.
  config.ignore({"in_chans", "double_z", "norm_code", "drop_rate", "attn_drop_rate", "drop_path_rate"});
  for (std::string const& key : config.unknown()) config.refuse(key, "is not supported");
}

}  // namespace

void describe_vit(Model& model, Config& outer) {
  if (outer.text("model_type", "vit") != "vit") outer.refuse("model_type", "is not supported: only vit is");
  Config config = outer.section("ddconfig");
  Index const channels = config.count("z_chans", 4), width = config.count("embed_dim", 768);
  Index const depth = config.count("depth", 12, 0), heads = config.count("num_heads", 12);
  Index const length = config.count("patch_length", 4), side = config.count("patch_size", 8);
  Index const trained_frames = config.count("video_length", 16) / length;
  Index const trained_side = config.count("video_size", 256) / side;
  double const hidden = static_cast<double>(width) * config.real("mlp_ratio", 4);
  bool const has_qkv_bias = config.flag("qkv_bias", false), normalizes_heads = config.flag("ln_in_attn", false);
  bool const has_final_projection = config.flag("use_final_proj", false);
  Index const pixels = length * side * side;
  refuse_other_transformers(config);
  if (width % heads != 0) config.refuse("num_heads", "does not divide embed_dim");
  if (hidden < 1 || hidden > 0x1p24) config.refuse("mlp_ratio", "is out of range");
  if (trained_frames * trained_side == 0)
    config.refuse(trained_side == 0 ? "video_size" : "video_length", "is less than a patch");
  if (!has_final_projection && width % pixels != 0) config.refuse("embed_dim", "is no multiple of a patch's pixels");
  model.timing = Timing::whole_clip;
  model.makes_stills = true;

  Value x = model.convolve(model.latent(channels), width, {{"decoder.proj_in"}});
  x = model.embed(x, {"decoder.pos_embed", "decoder.cls_token", {trained_frames, trained_side, trained_side}});
  for (Index i = 0; i < depth; ++i) {
    std::string const name = fmt::format("decoder.blocks.{}.", i);
    Convolve project{{name + "attn.qkv"}, {}, normalizes_heads ? Norm() : layer_norm(name + "norm1")};
    project.has_bias = has_qkv_bias;
    Value qkv = model.convolve(x, 3 * width, project);
    if (normalizes_heads) qkv = model.normalize(qkv, {NormKind::standard, 3 * heads, 1e-5});
    x = model.convolve(model.attend(qkv, {heads, Reach::whole_clip}), width, {{name + "attn.proj"}}, x);
    Convolve const widen{{name + "mlp.fc1"}, {}, layer_norm(name + "norm2"), {}, Activation::gelu};
    x = model.convolve(model.convolve(x, static_cast<Index>(hidden), widen), width, {{name + "mlp.fc2"}}, x);
  }
  x = model.normalize(x, layer_norm("decoder.norm"));
  if (has_final_projection)
    x = model.normalize(model.convolve(x, 4 * pixels, {{"decoder.final_proj"}}), layer_norm("decoder.final_norm"));
  Index const per_pixel = model.channels(x) / pixels;
  x = model.rearrange(x, per_pixel, {length, side, false},
                      [=](Index t, Index h, Index w, Index c) { return ((t * side + h) * side + w) * per_pixel + c; });
  model.convolve(x, 3, {{"decoder.last_layer"}, {3, 3, false, false}});
}

}  // namespace shardops::vae
