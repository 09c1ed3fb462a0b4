#pragma once

#include "shardops/core/cost.hpp"
#include "shardops/core/error.hpp"
#include "shardops/nn/checkpoint_decode.hpp"
#include "shardops/nn/vae/clip_decoder.hpp"

namespace shardops::vae {

/// What is to be decoded, checked.
struct Request {
  Model const& model() const { return *recipe.model; }
  Clip latents(void const* first, Shape const& box) const {
    return {first, recipe.settings.operand, {box.begin() + 1, box.end()}};
  }
  Clip video(void* first, Shape const& box) const { return {first, options.output_type, {box.begin() + 1, box.end()}}; }

  Recipe recipe;
  Shape z;
  /// With the model's upsampling factors.
  CheckpointDecodeOptions options;
  int ranks;
};

/// One way to share a decode among ranks. Making one reads no data, does not communicate and allocates nothing large.
class Strategy {
 public:
  /// Collective. Both hold this rank's boxes one after another.
  using Run = std::function<void(Space const& space, void const* z, void* video)>;

  virtual ~Strategy() = default;

  virtual std::vector<Box> part(int rank) const = 0;
  virtual std::vector<Box> latent_part(int rank) const = 0;
  virtual Cost cost(int rank) const = 0;
  /// Collective. The result may outlive the strategy.
  virtual Run build(Space const& space, Comm const& comm) const = 0;

  Shape video;
  /// Nominal, over all ranks.
  double flops = 0;
  /// In a few words.
  std::string decomposition, algorithm;
  std::vector<std::string> warnings;
};

/// Checks the options against the model. It does not heed `replicate`. Throws InputError.
std::unique_ptr<Strategy> choose_strategy(std::shared_ptr<Model const> model, Shape const& z,
                                          CheckpointDecodeOptions const& options, Element operand, int ranks);

std::unique_ptr<Strategy> untiled(Request const& request);
std::unique_ptr<Strategy> diffusers_tiles(Request const& request);
/// For the blends of TiledDecode.
std::unique_ptr<Strategy> blended_tiles(Request const& request);

}  // namespace shardops::vae
