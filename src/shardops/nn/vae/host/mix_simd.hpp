#pragma once

// Sums of a few vectors of channels, on their way into and out of products.

#include "shardops/ops/conv3d/host/winograd_simd.hpp"

namespace shardops::simd {

constexpr int most_mixed = 8;

/// A small matrix, from `inputs` values to `outputs`.
struct Shares {
  int outputs = 0;
  int inputs = 0;
  float of[most_mixed][most_mixed] = {};
};

/// Multiplies the values at each step of `from` by the matrix.
void mix(Shares const& shares, Index const (&counts)[3], Walk<float const> const& from, Walk<float> const& to);

/// to = from + bias + residual. The last loop is over vectors of channels. `residual` lies as `to` does, and it and
/// `bias` may be null.
void add_results(Index const (&counts)[3], Walk<float const> const& from, float const* bias, float const* residual,
                 Walk<float> const& to);

}  // namespace shardops::simd
