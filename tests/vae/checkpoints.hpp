#pragma once

#include <filesystem>
#include <map>

#include "shardops/nn/vae/models/model.hpp"
#include "support/scratch.hpp"
#include "support/testing.hpp"

namespace shardops::test {

enum class Family { hunyuan, wan, image, vit };
constexpr Family families[] = {Family::hunyuan, Family::wan, Family::image, Family::vit};

/// The text of a config.json for a small model of four latent channels.
std::string random_config(Random& random, Family family);

/// A folder of this rank's own, with a config.json and seeded weights for it. It goes with this object.
class RandomCheckpoint {
 public:
  explicit RandomCheckpoint(std::string const& config);

  std::string folder() const { return folder_.path(); }
  void write(std::string const& name, std::string const& bytes) const { folder_.write(name, bytes); }
  /// The bytes of a safetensors file of `shapes`.
  std::string weights() const { return weights_with(true); }

  std::map<std::string, Shape> shapes;

 private:
  std::string weights_with(bool values) const;

  Scratch folder_;
};

constexpr char const* weights_file = "diffusion_pytorch_model.safetensors";

/// One sample [C, T, H, W] through the model's operations, by plain loops in float64, and not yet clamped.
std::vector<double> plain_decode(vae::Model const& model, std::vector<double> const& z, Shape const& sides);

}  // namespace shardops::test
