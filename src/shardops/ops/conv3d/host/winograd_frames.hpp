#pragma once

// Winograd's transform along H and W, of one frame of a block in one vector of channels.

#include "shardops/ops/conv3d/host/winograd_blocks.hpp"

namespace shardops::conv3d {

template <class R>
struct FrameSource {
  Range channels;
  /// Counted from the first that the block reads.
  Index frame;
  /// What weighs each of the channels in the magnitudes.
  R const* gains;
  /// The samples are the gradient of the outputs, so they have no halo, and lie as the layout's outputs do.
  bool is_gradient = false;
};

template <class R>
struct FramePoints {
  /// [tile][lane] of the first point.
  R* points;
  /// [row][column]: the largest of each position's weighed magnitudes.
  R* magnitudes;
};

template <class T>
void transform_frame(Operands<T> const& operands, WinogradLayout const& layout, FrameSource<Real<T>> const& from,
                     FramePoints<Real<T>> const& to, Workspace scratch);

}  // namespace shardops::conv3d
