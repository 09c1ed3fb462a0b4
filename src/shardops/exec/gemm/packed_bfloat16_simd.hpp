#pragma once

// A product of bfloat16 factors that are never widened in memory. One packing serves every unit. All of it runs on the
// calling thread.

#include "shardops/core/matrix.hpp"
#include "shardops/exec/gemm/bfloat16_units_simd.hpp"

namespace shardops::simd {

/// Widens in registers, so it runs anywhere and keeps denormals.
Bfloat16Unit portable_bfloat16_unit();

/// The first native unit, or else the portable one.
Bfloat16Unit best_bfloat16_unit();

/// How much of a right factor should stay in the level-2 cache: half of the least that a core with a native unit has.
constexpr Index cached_factor_bytes = 512 << 10;

enum class Side { left, right };

/// A factor in someone else's memory, as [lines / 32, depth / 32] blocks that are filled up with zeros. Its lines are
/// the rows of a left factor, or the columns of a right one.
class PackedFactor {
 public:
  static constexpr Index values(Index lines, Index depth) {
    return round_up(lines, block_side) * round_up(depth, block_side);
  }

  /// `room` begins at a multiple of 64 bytes, and holds `values(lines, depth)`.
  PackedFactor(Side side, Index depth, bfloat16* room) : side_(side), depth_(depth), data_(room) {}

  /// Packs the whole factor, or the part that begins at this line and term. Parts meet at multiples of 32.
  void pack(Matrix<bfloat16 const> part, Factor part_is, Index line = 0, Index term = 0);

  Index depth() const { return depth_; }
  bfloat16 const* block(Index line, Index term) const { return data_ + offset(line, term); }

  /// Whether a value of either, or any sum of their products, could be denormal.
  bool may_underflow_with(PackedFactor const& other) const;

 private:
  Index offset(Index line, Index term) const { return line * round_up(depth_, block_side) + term * block_side; }

  Side side_;
  Index depth_;
  bfloat16* data_;
  /// The least biased exponent of a value that is not 0.
  int least_exponent_ = 255;
};

/// Terms are summed from zero 512 at a time, and more than 128 such sums would drift in float32.
constexpr Index most_packed_depth = 512 * 128;

/// c = alpha * left * right + beta * c, for a depth of at least 1. Where beta is 0, c is not read. Factors that may
/// underflow go to the portable unit instead, so nothing is ever flushed to zero.
void multiply_packed(Bfloat16Unit const& unit, PackedFactor const& left, PackedFactor const& right, Matrix<float> c,
                     float alpha, float beta);

}  // namespace shardops::simd
