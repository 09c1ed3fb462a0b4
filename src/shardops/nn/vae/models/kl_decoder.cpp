#include "shardops/nn/vae/models/kl_decoder.hpp"

#include <fmt/format.h>

namespace shardops::vae {

void KlDecoder::read(Config& config, std::string const& block_type) {
  widths = config.counts("block_out_channels", widths);
  layers_per_block = config.count("layers_per_block", layers_per_block, 0);
  groups = config.count("norm_num_groups", groups);
  outputs = config.count("out_channels", outputs);
  has_attention = config.flag("mid_block_add_attention", has_attention);
  if (std::string const name = config.text("act_fn", "silu"); name != "silu" && name != "swish")
    config.refuse("act_fn", "is not supported: only silu is");
  std::vector<std::string> const blocks(widths.size(), block_type);
  if (config.texts("up_block_types", blocks) != blocks)
    config.refuse("up_block_types", "is not supported: only one " + block_type + " for each of block_out_channels is");
  config.ignore({"in_channels", "down_block_types"});
}

void KlDecoder::describe(Model& model, Value x, std::function<Enlargement(Index)> const& upsampling) const {
  auto const norm = [&](std::string const& name) {
    return Norm{NormKind::group, groups, 1e-6, name + ".weight", name + ".bias"};
  };
  auto const conv = [&](std::string const& name, std::string const& norm_name) {
    return Convolve{{name + suffix}, stencil, norm_name.empty() ? Norm() : then_silu(norm(norm_name))};
  };
  auto const resnet = [&](std::string const& name, Index width) {
    Value const inner = model.convolve(x, width, conv(name + ".conv1", name + ".norm1"));
    if (width != model.channels(x)) x = model.convolve(x, width, {{name + ".conv_shortcut" + suffix}});
    x = model.convolve(inner, width, conv(name + ".conv2", name + ".norm2"), x);
  };
  auto const attention = [&](std::string const& name) {
    bool const is_old = model.checkpoint.has(name + "query.weight");
    Convolve project{{name + "to_q", name + "to_k", name + "to_v"}, {}, norm(name + "group_norm")};
    if (is_old) project.layers = {name + "query", name + "key", name + "value"};
    Value const mixed = model.attend(model.convolve(x, 3 * widths.back(), project), {1, reach});
    x = model.convolve(mixed, widths.back(), {{name + (is_old ? "proj_attn" : "to_out.0")}}, x);
  };

  x = model.convolve(x, widths.back(), conv("decoder.conv_in", ""));
  resnet("decoder.mid_block.resnets.0", widths.back());
  if (has_attention) attention("decoder.mid_block.attentions.0.");
  resnet("decoder.mid_block.resnets.1", widths.back());
  for (Index level = 0; level < static_cast<Index>(widths.size()); ++level) {
    Index const width = widths.rbegin()[level];
    for (Index i = 0; i <= layers_per_block; ++i)
      resnet(fmt::format("decoder.up_blocks.{}.resnets.{}", level, i), width);
    Convolve up = conv(fmt::format("decoder.up_blocks.{}.upsamplers.0.conv", level), "");
    up.upsample = upsampling(level);
    if (up.upsample.time > 1 || up.upsample.space > 1) x = model.convolve(x, width, up);
  }
  model.convolve(x, outputs, conv("decoder.conv_out", "decoder.conv_norm_out"));
}

}  // namespace shardops::vae
