#pragma once

// Which inputs an output reads, and how a set of outputs is cut up.

#include <array>
#include <vector>

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/conv3d/options.hpp"

namespace shardops::conv3d {

/// Estimates and predictions are reals, which absurd shapes do not overflow.
constexpr double real(Index value) { return static_cast<double>(value); }

/// One of T, H and W.
struct Axis {
  Index input = 1;
  Index output = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  /// In front.
  Index padding = 0;

  /// Outside [0, input) it is in the padding.
  SHARDOPS_HOST_DEVICE Index sample(Index output_index, Index tap = 0) const {
    return output_index * stride - padding + tap * dilation;
  }
  /// From the first sample of some outputs to their last.
  Index reach(Index outputs) const { return (outputs - 1) * stride + (kernel - 1) * dilation + 1; }
};

/// A batch size, and sides along T, H and W.
using Extent = std::array<Index, 4>;

/// Some positions of the output, in every channel.
struct Patch {
  Range batch;
  Range sides[3];

  SHARDOPS_HOST_DEVICE Index size() const { return batch.size() * sides[0].size() * sides[1].size() * sides[2].size(); }
  Extent extent() const { return {batch.size(), sides[0].size(), sides[1].size(), sides[2].size()}; }
  Box box(Range channels) const { return {batch, channels, sides[0], sides[1], sides[2]}; }
};

Patch patch_of(Extent const& extent);
Patch intersect(Patch const& a, Patch const& b);
using shardops::intersect;
/// The rest of `outer`, in at most six patches.
std::vector<Patch> around(Patch const& inner, Patch outer);
double positions_in(Extent const& extent);

struct Geometry {
  Index batch = 0;
  Index groups = 1;
  /// Channels of one group.
  Index inputs = 0;
  Index outputs = 0;
  Axis axes[3];
  bool replicate = false;

  SHARDOPS_HOST_DEVICE Index taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  Index weights() const { return groups * outputs * inputs * taps(); }
  Shape weight_shape() const { return {groups * outputs, inputs, axes[0].kernel, axes[1].kernel, axes[2].kernel}; }
  Extent extent() const { return {batch, axes[0].output, axes[1].output, axes[2].output}; }
  /// All of x, as positions.
  Patch input_patch() const { return patch_of({batch, axes[0].input, axes[1].input, axes[2].input}); }
  Shape output_shape() const { return extents(patch_of(extent()).box({0, groups * outputs})); }
  bool suits_winograd() const;
  /// Whether each output reads its own position alone.
  bool is_pointwise() const;
  /// The part of x, along `axis`, within which `range` of the outputs reads.
  Range needed(int axis, Range range) const;
  Patch needed(Patch outputs) const;
};

/// Throws InputError as conv3d_output_shape does.
Geometry geometry_of(Shape const& x, Shape const& weight, Conv3dOptions const& options);

/// Throws InputError unless there are no `values`, or one for each of `outputs` channels.
void require_bias(Index values, Index outputs);

/// A patch cut into pieces of one extent; the last along each axis may be smaller.
class Tiling {
 public:
  Tiling(Patch const& patch, Extent const& piece);

  Index count() const { return counts_[0] * counts_[1] * counts_[2] * counts_[3]; }
  Patch operator[](Index i) const;

  struct Kind {
    Extent extent;
    Index count;
  };
  /// How many pieces there are of each extent.
  std::vector<Kind> kinds() const;

 private:
  Patch patch_;
  Extent piece_;
  Extent counts_{};
};

/// Halves `extent` until it `fits` or is one position. It keeps rows long and Winograd tiles whole while it can.
Extent shrink(Extent extent, FunctionRef<bool(Extent const&)> fits);

/// The sizes, each a multiple of `unit`, that cut `side` most evenly into pieces of at most each of `limits` units.
std::vector<Index> even_sizes(Index side, Index unit, std::initializer_list<Index> limits);

}  // namespace shardops::conv3d
