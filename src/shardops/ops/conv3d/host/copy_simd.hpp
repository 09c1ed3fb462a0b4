#pragma once

// Moves a convolution's operands into cache-sized blocks, and its results out of them.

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
  /// is a whole number of vectors, and all is aligned.
  void (*interleave)(R const* planes, Index pitch, Index count, R* vectors);
  void (*separate)(R const* vectors, Index count, R* planes, Index pitch);
  /// For each of `count` positions, the largest of |value| * gain over the channels. `count` and the alignment are as
  /// above.
  void (*magnitudes)(R const* planes, Index pitch, Index count, R const* gains, Index channels, R* largest);
};

template <class T>
CopyKernels<T> copy_kernels();

}  // namespace shardops::simd
