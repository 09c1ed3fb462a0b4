#include "vae/checkpoints.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

namespace shardops::test {

std::string random_config(Random& random, Family family) {
  auto const width = [&] { return 2 * random.integer(3, 11); };
  auto const flag = [&] { return random.chance(); };
  // Drawn first, as the order of a call's arguments is the compiler's choice.
  Index const a = width(), b = width(), c = width(), few = random.integer(1, 3);
  bool const one = flag(), two = flag(), three = flag();
  switch (family) {
    case Family::hunyuan:
      return fmt::format(R"({{"_class_name": "AutoencoderKLHunyuanVideo", "latent_channels": 4, "norm_num_groups": 2,
          "block_out_channels": [{}, {}, {}], "layers_per_block": 0, "spatial_compression_ratio": {}}})",
                         a, b, c, one ? 2 : 4);
    case Family::wan:
      return fmt::format(R"({{"_class_name": "AutoencoderKLWan", "z_dim": 4, "base_dim": {}, "dim_mult": [1, 2, 2],
          "num_res_blocks": 0, "temperal_downsample": [true, {}], "is_residual": {}, "patch_size": {}, "out_channels": {},
          "latents_mean": [1, 0, -1, 0.5], "latents_std": [1, 2, 0.5, 3]}})",
                         2 + a / 2, one, two, three ? 2 : 1, three ? 12 : 3);
    case Family::image:
      return fmt::format(R"({{"_class_name": "AutoencoderKL", "norm_num_groups": 2, "block_out_channels": [{}, {}],
          "use_post_quant_conv": {}, "mid_block_add_attention": {}}})",
                         a, b, one, two || three);
    default:
      return fmt::format(
          R"({{"_class_name": "ViTVAE", "ddconfig": {{"conv_last_layer": true, "depth": 2, "embed_dim": {},
          "num_heads": {}, "mlp_ratio": 1.5, "patch_length": 2, "patch_size": 2, "video_length": 6, "video_size": 8,
          "ln_in_attn": {}, "qkv_bias": {}, "use_final_proj": {}}}}})",
          few * (three ? a + 3 : 8 * (1 + a % 3)), few, one, two, three);
  }
}

/// The model names each weight that it misses, with its shape. Until it has all, they are zeros.
RandomCheckpoint::RandomCheckpoint(std::string const& config) {
  write("config.json", config);
  for (;;) {
    write(weights_file, weights_with(false));
    std::string const message = refusal([&] { vae::Model const model(folder()); });
    std::size_t const at = message.find("lacks the weight ");
    if (at == std::string::npos) break;
    std::istringstream words(message.substr(at + std::strlen("lacks the weight ")));
    std::string name;
    words >> name;
    Index side = 0;
    for (char mark = 0; words >> mark && mark != ']' && words >> side;) shapes[name].push_back(side);
  }
  write(weights_file, weights());
}

std::string RandomCheckpoint::weights_with(bool values) const {
  Random random(shapes.size());
  std::string header = R"({"__metadata__": {})";
  std::vector<float> all;
  for (auto const& [name, shape] : shapes) {
    std::size_t const first = all.size();
    header += fmt::format(R"(, "{}": {{"dtype": "F32", "shape": {}, "data_offsets": [{}, {}]}})", name,
                          to_string(shape), 4 * first, 4 * (first + volume(shape)));
    bool const is_gain = shape.size() == 1 && name.find("bias") == std::string::npos;
    double const spread =
        shape.size() == 5 ? std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(volume(shape))) : 0.2;
    // Rounded so that both precisions have the same weights.
    for (double const noise : random.normal(values ? volume(shape) : 0))
      all.push_back(bfloat16((is_gain ? 1 : 0) + spread * noise));
    all.resize(first + volume(shape));
  }
  header += "}";
  std::uint64_t const length = header.size();
  return std::string(reinterpret_cast<char const*>(&length), 8) + header +
         std::string(reinterpret_cast<char const*>(all.data()), 4 * all.size());
}

}  // namespace shardops::test
