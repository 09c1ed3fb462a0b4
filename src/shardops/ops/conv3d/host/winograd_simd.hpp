#pragma once

// Winograd's transforms along one axis, and the products between them. Lanes are channels.

#include "shardops/core/index.hpp"

namespace shardops::simd {

/// F(4, 3) interpolates at 0, +-near, +-far and infinity. These lose less than the usual 1 and 2, and every
/// coefficient of the two transforms of data is still exact.
constexpr double winograd_near = 0.625;
constexpr double winograd_far = 1.5;

/// Aligned vectors in a nest of three loops. The values of one transform lie `point` apart. All is in elements.
template <class R>
struct Walk {
  R* data;
  Index point;
  Index strides[3];
};

template <class R>
struct Transform {
  /// The m of F(m, 3): 1, 2 or 4 outputs from m + 2 points.
  Index outputs;
  Index counts[3];
  Walk<R const> from;
  Walk<R> to;
};

/// Memory that will be needed soon, and that a product fetches a little at a time while it multiplies.
struct Lookahead {
  void const* data = nullptr;
  Index bytes = 0;
};

/// The most vectors of output channels in a PanelProduct.
constexpr Index panel_vectors = 2;

/// c [vectors][rows][lanes] = a [blocks][rows][lanes] times b [blocks * lanes][vectors * lanes].
template <class R>
struct PanelProduct {
  R const* a;
  /// What follows it in memory is fetched ahead too.
  R const* b;
  R* c;
  Index rows;
  Index blocks;
  Index vectors;
  Lookahead ahead[2];
};

/// c [a_vectors * lanes][b_vectors * lanes] += the sum over the rows of a [a_vectors][rows][lanes] times b, which lies
/// in the same way.
template <class R>
struct OuterProducts {
  R const* a;
  R const* b;
  R* c;
  Index rows;
  Index a_vectors;
  Index b_vectors;
};

template <class R>
struct WinogradKernels {
  /// From samples to points.
  void (*forward)(Transform<R> const& transform);
  /// From points to outputs.
  void (*inverse)(Transform<R> const& transform);
  void (*multiply)(PanelProduct<R> const& product);
  /// The transpose of `inverse`: from the outputs' gradients to points.
  void (*spread)(Transform<R> const& transform);
  void (*accumulate)(OuterProducts<R> const& products);
};

template <class R>
WinogradKernels<R> winograd_kernels();

}  // namespace shardops::simd
