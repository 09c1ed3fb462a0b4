#pragma once

// A pass is one operation of a model at work: it knows the ranks and the stream of time, and calls the kernels.

#include <memory>

#include "shardops/comm/comm.hpp"
#include "shardops/nn/vae/kernels.hpp"
#include "shardops/nn/vae/models/model.hpp"

namespace shardops::vae {

/// The part of one sample's latent that a rank has in hand. Ranks split H, and each has at least one row.
struct Slab {
  Index place() const { return rank - ranks.begin; }
  Slab of_rank(Index other) const { return {frames, height, width, chunk, ranks, other}; }
  Range rows() const { return even_part(height, ranks.size(), place()); }

  Range frames_of(Form const& form) const { return {form.frames_before(chunk.begin), form.frames_before(chunk.end)}; }
  Index frame_positions(Form const& form) const { return rows().size() * width * form.space * form.space; }
  /// The first rank has the class token.
  Index positions(Form const& form) const {
    return frames_of(form).size() * frame_positions(form) + (form.has_class_token && place() == 0 ? 1 : 0);
  }

  /// Of the whole clip.
  Index frames, height, width;
  /// The frames in hand.
  Range chunk;
  Range ranks;
  Index rank;
};

/// A value's part of a slab.
struct Tensor {
  /// [frame, row, column, channel], without a class token.
  Out<float, 4> frames;
  /// [position, channel]
  Out<float, 2> positions;
};

struct Call {
  Space const& space;
  /// It may be null where the slab has one rank.
  Comm const* comm;
  Slab slab;
  /// An input that the pass lacks is empty.
  Tensor x, other, y;
  Workspace workspace;
};

/// What a pass is made for. All of it outlives the pass.
struct Site {
  /// Reads a weight, rounded to the operands' type if `is_factor`.
  std::vector<float> read(std::string const& name, bool is_factor = false) const;
  /// With zeros up to the padded length.
  Buffer<float> upload(Space const& space, std::vector<float> channels) const;

  Checkpoint const& checkpoint;
  Kernels const& kernels;
  /// No call has more in any direction.
  Slab const& largest;
  Form const& x;
  Form const& y;
};

class Pass {
 public:
  virtual ~Pass() = default;

  virtual KernelMemory memory() const { return {}; }
  /// For a slab that has all frames: nominal, and what its rank sends.
  virtual double flops(Slab const& /*slab*/) const { return 0; }
  virtual double sent_bytes(Slab const& /*slab*/) const { return 0; }
  /// Whether y may be the memory of `other`.
  virtual bool may_overwrite_other() const { return false; }

  /// Reads the weights and allocates.
  virtual void prepare(Space const& /*space*/) {}
  /// Collective among the slab's ranks. The chunks of a clip come in order.
  virtual void run(Call const& call) const = 0;
};

std::unique_ptr<Pass> make_pass(Site const& site, Convolve const& conv);
std::unique_ptr<Pass> make_pass(Site const& site, Normalize const& normalize);
std::unique_ptr<Pass> make_pass(Site const& site, Attend const& attention);
std::unique_ptr<Pass> make_pass(Site const& site, Rearrange const& rearrange);
std::unique_ptr<Pass> make_pass(Site const& site, Embed const& embedding);

}  // namespace shardops::vae
