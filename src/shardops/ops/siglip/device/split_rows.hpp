#pragma once

// float32 rows as float16 parts, high + low, whose dot products tensor cores get right.

#include "shardops/core/float16.hpp"
#include "shardops/exec/space.hpp"

namespace shardops::siglip {

enum class Side { image, text };

/// A split image is [low, high, high] and a split text [high + low, low, high], so one dot product of the two has all
/// four products of parts, the small ones first.
constexpr int sections = 3;
constexpr int high_section = 2;
constexpr int low_section(Side which) { return which == Side::image ? 0 : 1; }

/// Splits `rows` times `factor`, which must be under 2^15. A section is a row padded to whole octets. `reach` bounds
/// the logits' scale times the length of a row of the other side.
void split_rows(Space const& space, In<float, 2> rows, Side which, double factor, double reach, Out<float16, 2> split);

}  // namespace shardops::siglip
