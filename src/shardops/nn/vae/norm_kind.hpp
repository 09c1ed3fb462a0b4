#pragma once

#include <cmath>

#include "shardops/core/index.hpp"

namespace shardops::vae {

enum class NormKind {
  none,
  /// Over all positions of the frames in hand. The others are over a group of one position's channels.
  group,
  /// By the root mean square, which is at least eps / sqrt(channels).
  rms,
  /// Less the mean, by sqrt(variance + eps).
  layer,
  /// Less the mean, by the standard deviation + eps.
  standard,
};

SHARDOPS_HOST_DEVICE constexpr bool is_by_position(NormKind kind) {
  return kind != NormKind::none && kind != NormKind::group;
}

/// What multiplies `count` values whose squares, about the mean unless for `rms`, have this sum.
SHARDOPS_HOST_DEVICE inline float norm_factor(NormKind kind, float squares, float count, float eps) {
  if (kind == NormKind::rms) return std::sqrt(count) / greater(std::sqrt(squares), eps);
  return 1 / (kind == NormKind::layer ? std::sqrt(squares / count + eps) : std::sqrt(squares / count) + eps);
}

}  // namespace shardops::vae
