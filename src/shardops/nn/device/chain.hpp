#pragma once

// Values that are not in memory yet: a stored tensor, and the elementwise layers that its readers apply on the way.

#include <array>
#include <optional>

#include "shardops/core/activation.hpp"
#include "shardops/exec/quad.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/exec/workspace.hpp"

namespace shardops::nn {

using Sides = std::array<Index, 3>;

/// How a float32 tensor [B, C, T, H, W] lies in memory: in that order, or as [B, T', H', W', phase, channel]. Along an
/// axis of two phases, sample i is phase (i + shift) % 2 of position (i + shift) / 2.
struct Format {
  /// The channels of a phase with their padding, a multiple of 4. It is 0 for channels first.
  Index pitch = 0;
  Sides phases{1, 1, 1};
  Sides shift{0, 0, 0};

  bool is_channels_last() const { return pitch > 0; }
  /// [B, T', H', W', phases * pitch]
  Shape stored_shape(Shape const& shape) const {
    auto const along = [&](int axis) { return ceil_div(shape[2 + axis] + shift[axis], phases[axis]); };
    return {shape[0], along(0), along(1), along(2), phases[0] * phases[1] * phases[2] * pitch};
  }
};

template <class T>
struct GroupNormWeights {
  Index groups;
  double eps;
  In<T, 1> weight;
  In<Real<T>, 1> bias;
};

/// Its steps come in this order. A nearest upsampling commutes with the others, and leaves a group's moments alone.
template <class T>
struct Chain {
  /// The number of the stored value.
  std::size_t source = 0;
  Format format{};
  In<Real<T>, 1> bias{};
  /// Only on a channels-last source.
  std::optional<GroupNormWeights<T>> norm{};
  Activation activation = Activation::none;
  Sides factor{1, 1, 1};

  bool is_linear() const { return !norm && activation == Activation::none; }
  Shape output_shape(Shape const& x) const {
    return {x[0], x[1], x[2] * factor[0], x[3] * factor[1], x[4] * factor[2]};
  }
};

/// A chain, and its source with the sides [B, C, T, H, W] whatever the format.
template <class T>
struct ChainInput {
  Chain<T> const& chain;
  In<float, 5> source;
};

/// Where a chain's values go: to one of the two views.
template <class To>
struct ChainOutput {
  /// [run of channels and B, T, H, W, channel / 4]. It may have more channels, which get zeros, and more samples, which
  /// are padding.
  Out<Quad<To>, 5> channels_last;
  Out<float, 5> channels_first{};
  /// The padding in front.
  Sides front{0, 0, 0};
  bool replicate = false;
};

/// What write_chain takes for sources of up to this shape.
Index chain_workspace_bytes(bool has_norm, Shape const& source);

/// Writes `x`, plus `other` if that is given, which must be linear. It takes one launch, and two more for a norm.
template <class T, class To>
void write_chain(Space const& space, ChainInput<T> const& x, ChainInput<T> const* other, ChainOutput<To> const& y,
                 Workspace workspace);

}  // namespace shardops::nn
