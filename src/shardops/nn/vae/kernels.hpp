#pragma once

// What the kernels of a decoder are given and must do. Values are float32, [frame, row, column, channel], and their
// channels are padded with zeros to a multiple of Kernels::channel_unit.

#include <array>
#include <memory>
#include <vector>

#include "shardops/core/activation.hpp"
#include "shardops/exec/kernel_list.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/nn/vae/norm_kind.hpp"

namespace shardops::vae {

struct Settings {
  /// Never `automatic`.
  Kernel kernel;
  /// Of the weights: float32 or bfloat16.
  Element operand;
  bool tf32;
  /// What a kernel should keep its temporaries within.
  Index workspace_bytes;
};

/// Frames that are ready to be convolved: normalised, padded, and of the type that the kernel multiplies.
struct Canvas {
  Index row_bytes() const { return columns * channels * size_of(element); }
  Index frame_bytes() const { return rows * row_bytes(); }
  Canvas from(Index frame) const { return {data + frame * frame_bytes(), element, rows, columns, channels}; }

  char* data;
  Element element;
  Index rows, columns, channels;
};

struct NormOperands {
  NormKind kind = NormKind::none;
  bool then_silu = false;
  /// For a norm by position: so many runs of `length` channels.
  Index groups = 1, length = 0;
  float eps = 0;
  /// By channel, after that. They are all that there is to a group norm.
  In<float, 1> scale{}, shift{};
};

/// Fills one frame of a canvas.
struct Staging {
  In<float, 3> x;
  NormOperands norm;
  Canvas to;
  /// Each position of x is repeated so often along both axes, after a border this wide.
  Index enlarge = 1, border = 0;
  /// The rest of the frame gets the nearest sample, and not zeros.
  bool replicates = false;
};

struct ConvProblem {
  /// Without padding.
  Index inputs, outputs;
  /// The stencil along T, and along H and W.
  Index taps, side;
  /// How much H and W are enlarged before.
  Index enlarge;
  Activation activation;
  /// The most outputs of one call.
  Index frames, rows, columns;
};

/// The most frames that one call makes.
constexpr Index most_window_frames = 5;

/// For each frame that a call reads, in order, where it is in the canvas. Unless the kernel folds, that is 0, 1, 2, ...
using Window = std::vector<int>;
constexpr int frame_of_zeros = -1;

class Convolution {
 public:
  virtual ~Convolution() = default;

  /// Whether it enlarges by itself, and takes frames that repeat or are zeros from the window alone.
  virtual bool folds() const = 0;
  /// The canvas must reach as far as if the outputs' sides were multiples of this.
  virtual Index tile_side() const { return 1; }
  virtual KernelMemory memory() const = 0;

  /// Allocates what it keeps. `weight` is [outputs, inputs, taps, side, side].
  virtual void set_weights(Space const& space, std::vector<float> const& weight) = 0;
  /// y = activation(the sums + bias), or the sums + bias + residual. That is empty, or may be y itself.
  virtual void run(Space const& space, Canvas const& x, Window const& window, In<float, 1> bias, In<float, 4> residual,
                   Out<float, 4> y, Workspace workspace) const = 0;
};

struct AttentionProblem {
  Index heads, head_size;
  /// The most queries, and the most keys, of one call.
  Index positions;
};

/// Softmax attention, a block of keys at a time. `qkv` is [position, channel]: queries, keys and values.
class Attention {
 public:
  virtual ~Attention() = default;

  /// A multiple of 64.
  virtual Index packed_bytes(Index keys) const = 0;
  virtual Index workspace_bytes() const = 0;

  /// Writes the keys and values in the kernel's own form.
  virtual void pack(Space const& space, In<float, 2> qkv, char* packed) const = 0;
  /// Takes more keys into the running softmax. `peaks` and `totals` are [position, head]: the largest score so far, as
  /// a power of 2, and the sum of the weights relative to it. y is the sum of the values times those weights.
  virtual void attend(Space const& space, In<float, 2> qkv, char const* packed, Index keys, Out<float, 2> peaks,
                      Out<float, 2> totals, Out<float, 2> y, Workspace workspace) const = 0;
};

/// One form of the kernels.
struct Kernels {
  Index padded(Index channels) const { return round_up(channels, channel_unit); }

  Settings settings;
  Index channel_unit;
  Element canvas_element;
  /// How many parts add_moments should get at most.
  Index moment_parts;
  /// What `stage` borrows for each group of each position, in a norm by position.
  Index bytes_per_norm;

  void (*stage)(Space const& space, Staging const& staging, Workspace workspace);
  /// Fills `moments` [part, channel, 2] with the sums of the values and of their squares over parts of the positions.
  void (*find_moments)(Space const& space, In<float, 2> x, Out<double, 3> moments);
  std::unique_ptr<Convolution> (*convolution)(Kernels const& kernels, ConvProblem const& problem);
  std::unique_ptr<Attention> (*attention)(Kernels const& kernels, AttentionProblem const& problem);
};

Kernels host_kernels(Settings const& settings);
Kernels device_kernels(Settings const& settings);

/// Scores times this are powers of 2.
inline float score_scale(AttentionProblem const& problem) {
  return static_cast<float>(1 / (std::log(2.0) * std::sqrt(static_cast<double>(problem.head_size))));
}

}  // namespace shardops::vae
