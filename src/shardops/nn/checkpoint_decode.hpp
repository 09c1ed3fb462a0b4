#pragma once

#include "shardops/ops/tiled/tiled_decode.hpp"

namespace shardops {

/// With `tile` left at zeros the decode is the model's exact, untiled one. The upsampling factors come from the model,
/// so leave them at 1 or give the model's own.
struct CheckpointDecodeOptions : TiledDecodeOptions {
  /// First undoes the diffusion model's scaling of the latents.
  bool unscale = false;
  /// Lets a GPU round float32 factors to 11 bits.
  bool tf32 = false;
  /// What a kernel keeps its temporaries within, where it has a choice.
  Index workspace_bytes = Index{256} << 20;
};

/// Decodes a latent z [B, C, T, H, W] with the trained model in a folder, as its makers publish it: HunyuanVideo, Wan,
/// an image AutoencoderKL, or MAGI-1. T, the type of z and of the weights, is float or bfloat16.
template <class T>
class CheckpointDecode {
 public:
  /// Collective. Reads the weights on every rank that has work, and allocates, in the order of `space`, which it waits
  /// for.
  CheckpointDecode(Space const& space, Comm const& comm, std::string const& folder, Shape const& z_shape,
                   CheckpointDecodeOptions const& options = {});
  CheckpointDecode(Comm const& comm, std::string const& folder, Shape const& z_shape,
                   CheckpointDecodeOptions const& options = {})
      : CheckpointDecode(Space(), comm, folder, z_shape, options) {}
  CheckpointDecode(CheckpointDecode&& other) noexcept;
  CheckpointDecode& operator=(CheckpointDecode&& other) noexcept;
  ~CheckpointDecode();

  /// [B, channels, T', H', W'] of the whole video.
  Shape const& video_shape() const;
  /// The boxes of the video that a rank gets: the whole with `replicate`, and else at most one without tiles.
  std::vector<Box> part(int rank) const;
  /// The boxes of z that a rank needs.
  std::vector<Box> latent_part(int rank) const;

  /// Collective, and as those of TiledDecode.
  void run(Space const& space, In<T, 5> z, VideoOut const& video);
  void run_on_part(Space const& space, In<T, 1> z_part, VideoOut const& video);

  /// What the caller should be told: of settings and weights that are ignored, and of a video of the wrong size.
  std::vector<std::string> warnings() const;
  /// What really runs.
  std::string algorithm() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardops
