#pragma once

#include "shardops/nn/vae/models/model.hpp"

namespace shardops::vae {

/// The decoder of latent diffusion's autoencoder, which HunyuanVideo took into three dimensions.
struct KlDecoder {
  /// Reads the settings that both have, into the members that hold their defaults.
  void read(Config& config, std::string const& block_type);
  /// Adds all operations after post_quant_conv. `upsampling` gives what follows each level, from the coarsest.
  void describe(Model& model, Value x, std::function<Enlargement(Index level)> const& upsampling) const;

  /// From the finest level.
  std::vector<Index> widths;
  Index layers_per_block;
  Stencil stencil;
  /// What follows a convolution's name in the checkpoint.
  std::string suffix;
  Reach reach;
  Index groups = 32;
  Index outputs = 3;
  bool has_attention = true;
};

}  // namespace shardops::vae
