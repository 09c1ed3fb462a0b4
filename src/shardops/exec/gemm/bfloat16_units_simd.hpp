#pragma once

// The instructions that multiply pairs of bfloat16 and sum in float32, and which of them this processor has.

#include <vector>

#include "shardops/core/bfloat16.hpp"

namespace shardops::simd {

/// Factors and sums go in square blocks of this side: two AMX tiles each way.
constexpr Index block_side = 32;
constexpr Index block_values = block_side * block_side;

struct Bfloat16Unit {
  char const* name;
  /// sums [32, 32] = the sum of the products of `blocks` blocks that follow one another. One of `left` is [32 rows, 32
  /// terms], and one of `right` is [16 pairs of terms, 32 columns, 2]. All three begin at multiples of 64 bytes.
  void (*multiply)(bfloat16 const* left, bfloat16 const* right, Index blocks, float* sums);
  /// Whether it should beat a float32 GEMM on this processor.
  bool pays = false;
  /// Unless null, a thread calls these before and after its multiplications.
  void (*acquire)() = nullptr;
  void (*release)() = nullptr;
};

/// Those that this processor has and limit_target allows, best first. All take denormal factors and sums for 0.
/// Where there is AMX, the first call asks Linux to let the process use it.
std::vector<Bfloat16Unit> const& native_bfloat16_units();

}  // namespace shardops::simd
