#pragma once

// What the host's Winograd settles before it runs: its blocks and its transformed weights.

#include "shardops/ops/conv3d/host/direct_blocks.hpp"
#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops::conv3d {

struct WinogradBlocks {
  /// The m of F(m, 3) along T.
  Index tile_frames = 1;
  Extent extent{1, 1, tile_side, tile_side};
  /// Whether all workers share each block, so that each weight is read once for all, or each has a block of its own.
  bool shared = true;
  /// The points of a block, and what a worker needs besides.
  Index block_bytes = 0;
  Index worker_bytes = 0;
  /// The transformed weights, in elements.
  double weights = 0;
  /// An estimate for the whole convolution.
  double cycles = 0;

  Index scratch_bytes(Index workers) const { return (shared ? 1 : workers) * block_bytes + workers * worker_bytes; }
};

/// The blocks that should be fastest.
WinogradBlocks choose_winograd_blocks(Problem const& problem);

/// Fills in the sizes and the estimate of blocks whose first three members are given.
WinogradBlocks sized(WinogradBlocks const& blocks, Problem const& problem);

/// The sizes of one block's arrays. Pitches are in elements.
struct WinogradLayout {
  WinogradLayout(Geometry const& geometry, Index frames_in_tile, Extent const& extent, Index vector_lanes);

  Index lanes;
  /// Vectors of channels.
  Index input_vectors;
  Index output_vectors;
  Index tile_frames;
  /// Tiles along T, H and W.
  Index depth;
  Index height;
  Index width;
  /// One frame of one vector of channels at one point: [tile][lane].
  Index frame;
  /// One point: [vector of channels][frame].
  Index input_point;
  Index output_point;
  /// One channel of a frame, with its halo.
  Index plane;

  Index output_frames() const { return depth * tile_frames; }
  Index input_frames() const { return output_frames() + 2; }
  /// The rows of each product.
  Index rows() const { return depth * height * width; }
  /// The points, and the magnitudes of the samples: [vector of channels][frame][plane].
  Index block_size() const {
    return tile_points * (input_point + output_point) + input_vectors * input_frames() * plane;
  }
  Index worker_size() const;
};

/// [group][point in H and W][panel of outputs][point in T][input][output], with channels padded to whole vectors.
template <class T>
void transform_weights(Geometry const& geometry, Index tile_frames, T const* weight, Real<T>* transformed);

}  // namespace shardops::conv3d
