#pragma once

// How the host's direct convolution is cut into tasks, and how a task lays out its scratch memory.

#include "shardops/ops/conv3d/host/common.hpp"

namespace shardops::conv3d {

/// How many short sums may be added in their own type before their rounding errors matter.
constexpr Index sums_per_total = 128;

struct DirectBlocks {
  /// The most positions and output channels of a task.
  Extent extent{1, 1, 1, 1};
  Index outputs = 1;
  /// The input channels that are copied at a time.
  Index inputs = 1;
  /// The terms of those channels that are summed at a time, from zero.
  Index depth = 1;
  /// Whether there are so many such sums that they are added up in float64.
  bool has_totals = false;
  /// The copies that each axis needs: see Strips.
  std::array<Index, 3> strips{};
  Index worker_bytes = 0;
  /// An estimate for the whole convolution.
  double cycles = 0;
};

/// The blocks that should be fastest.
DirectBlocks choose_direct_blocks(Problem const& problem);

/// With short sums, writing y takes long enough to be worth fetching it beforehand.
bool fetches_y(Geometry const& geometry);

/// As few Strips as the stride allows, unless the taps are so far apart that one for each copies less.
Index fewest_strips(Axis const& axis, Index outputs);

/// An axis of a block, copied so that consecutive outputs read consecutive values. Strip i has every stride-th sample
/// from tap i on. Taps whose samples fall on the same strip share it, each starting `shift` further along.
struct Strips {
  Strips(Axis const& axis, Index strips, Index outputs)
      : count(strips),
        shift(strips < axis.kernel ? strips * axis.dilation / axis.stride : 0),
        length(outputs + (axis.kernel - 1) / count * shift) {}

  Index count;
  Index shift;
  Index length;
};

/// Where a task keeps its samples, as [channel][strips of T, H, W][frame][row][column], and its sums. Those have the
/// same rows, so that one run of vectors covers a frame or more; what falls between two rows is dropped.
struct BlockLayout {
  BlockLayout(Geometry const& geometry, std::array<Index, 3> const& strips, Extent const& extent, Index lanes);

  /// For each of `channels` and each tap, where the first output's sample is.
  void list_offsets(Geometry const& geometry, Index channels, Index* offsets) const;

  Strips t;
  Strips h;
  Strips w;
  Index frame;
  Index strip;
  Index channel_size;
  Index channel_pitch;
  /// Whether the kernel is a RowStencil, whose runs are frames, and whose sums have rows of whole vectors.
  bool by_rows;
  Index sums_row;
  Index runs = 0;
  Index vectors = 0;
  Index sums_frame = 0;
  Index sums_pitch = 0;
};

/// Copies what the outputs `patch` read in some channels.
template <class T>
void read_strips(Operands<T> const& operands, Patch const& patch, Range channels, BlockLayout const& layout,
                 Real<T>* to) {
  auto const samples = [&](int axis, Strips const& strips, Index strip) {
    Axis const& along = operands.geometry.axes[axis];
    Index const needed = patch.sides[axis].size() + (along.kernel - 1 - strip) / strips.count * strips.shift;
    return Samples{along.sample(patch.sides[axis].begin, strip), along.stride, strips.length, needed};
  };
  for (Index i = 0; i < layout.t.count; ++i) {
    for (Index j = 0; j < layout.h.count; ++j) {
      for (Index k = 0; k < layout.w.count; ++k, to += layout.strip) {
        read_samples(operands, patch.batch.begin, channels,
                     {samples(0, layout.t, i), samples(1, layout.h, j), samples(2, layout.w, k)},
                     {to, layout.channel_pitch, layout.frame, layout.w.length});
      }
    }
  }
}

}  // namespace shardops::conv3d
