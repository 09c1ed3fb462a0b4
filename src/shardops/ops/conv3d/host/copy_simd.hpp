#pragma once

// Moves a convolution's operands into cache-sized blocks, and its results out of them.

#include <array>
#include <utility>

#include "shardops/core/element.hpp"

namespace shardops::simd {

/// Some channels, frames, rows and columns of a tensor, and of its copy. Strides are in elements; a source's may be 0,
/// which repeats a value.
template <class From, class To>
struct StridedCopy {
  Index sides[4];
  From const* from;
  Index from_strides[4];
  To* to;
  /// The copy's columns are adjacent.
  Index to_strides[3];
};

template <class T>
struct CopyKernels {
  using R = Real<T>;

  /// Copies and widens.
  void (*read)(StridedCopy<T, R> const& copy);
  /// Copies adjacent columns, adding each channel's bias. Returns whether all values were finite.
  bool (*write)(StridedCopy<R, R> const& copy, R const* bias);
  /// From a vector's worth of channels, `pitch` apart, to one vector for each of `count` positions; and back. `count`
  /// is a whole number of vectors, and all is aligned. On the way, `magnitudes` gets each position's largest
  /// |value| * gain.
  void (*interleave)(R const* planes, Index pitch, Index count, R* vectors, R const* gains, R* magnitudes);
  void (*separate)(R const* vectors, Index count, R* planes, Index pitch);
  /// The least and the largest value of a box of frames, rows and adjacent columns.
  std::pair<R, R> (*extremes)(R const* first, std::array<Index, 3> sides, Index frame_pitch, Index row_pitch);
};

template <class T>
CopyKernels<T> copy_kernels();

void read_unwidened(StridedCopy<bfloat16, bfloat16> const& copy);

}  // namespace shardops::simd
