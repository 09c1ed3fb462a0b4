#pragma once

#include "shardops/nn/vae/clip.hpp"
#include "shardops/nn/vae/passes/pass.hpp"

namespace shardops::vae {

/// A model, and how to run it.
struct Recipe {
  std::shared_ptr<Model const> model;
  Settings settings;
  bool unscale;
};

/// Runs a model's passes on one sample, alone or as one of several ranks that split H. It goes through time in chunks
/// if the model allows that. Only `prepare` and `run` allocate or need Kokkos.
class ClipDecoder {
 public:
  /// For clips of up to [T, H, W] latents, on up to so many ranks, but of no more rows a rank than those give.
  ClipDecoder(Recipe recipe, std::array<Index, 3> const& largest, Index ranks);
  ClipDecoder(ClipDecoder const&) = delete;
  ClipDecoder& operator=(ClipDecoder const&) = delete;

  /// A clip that one rank decodes by itself.
  static Slab alone(Index frames, Index height, Index width) { return {frames, height, width, {0, frames}, {0, 1}, 0}; }

  /// The weights, and the frames that a stream keeps.
  double held_bytes() const { return held_bytes_; }
  /// All that `prepare` allocates.
  double memory_bytes() const {
    return held_bytes_ + static_cast<double>(value_bytes_) + static_cast<double>(workspace_bytes_);
  }
  double flops(Slab const& slab) const;
  double sent_bytes(Slab const& slab) const;

  void prepare(Space const& space);
  /// Collective among the slab's ranks. `z` and `video` are this rank's rows.
  void run(Space const& space, Comm const* comm, Slab slab, Clip const& z, Clip const& video, bool clamps) const;

 private:
  /// Gives each value a place that no other has while it is needed.
  void place_values();
  Tensor tensor(Value value, Slab const& slab) const;
  double total(Slab const& slab, double (Pass::*share)(Slab const&) const) const;

  Recipe recipe_;
  Model const& model_;
  Kernels kernels_;
  Slab largest_;
  std::vector<std::unique_ptr<Pass>> passes_;
  /// By value, in bytes.
  std::vector<Index> places_;
  double held_bytes_ = 0;
  Index value_bytes_ = 0, workspace_bytes_ = 0;
  Buffer<char> values_, workspace_;
  Buffer<float> affine_;
};

}  // namespace shardops::vae
