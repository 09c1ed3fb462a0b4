#pragma once

// Norms and softmax on aligned vectors.

#include "shardops/nn/vae/norm_kind.hpp"

namespace shardops::simd {

/// As vae::NormOperands, for positions of `channels` values, padding included.
struct PositionNorm {
  vae::NormKind kind;
  bool then_silu;
  Index channels, groups, length;
  float eps;
  float const* scale;
  float const* shift;
};

void normalize_positions(PositionNorm const& norm, float const* from, float* to, Index positions);

/// Adds to `moments` [channel, 2] the sums of the values and of their squares.
void add_moments(float const* x, Index positions, Index channels, double* moments);

/// Scores [vector of keys][row][lane], as powers of 2, and the running softmax of their rows.
struct ScoreBlock {
  float* scores;
  Index rows, keys;
  /// [row][lane]. All lanes of `peaks` are the same, and those of `totals` are yet to be added up.
  float* peaks;
  float* totals;
  /// What earlier sums must now be multiplied by.
  float* fades;
};

/// Turns the scores into weights.
void weigh_scores(ScoreBlock const& block);

/// sums = sums * fades + more. The first two are [vector][row][lane].
void fade_and_add(float* sums, float const* more, float const* fades, Index vectors, Index rows);

}  // namespace shardops::simd
