#pragma once

// Weighted sums of lines of numbers, held in registers. Both kernels work in whole vectors, so they read and write up
// to `line_overrun` elements past the end of each line.

#include "shardops/core/index.hpp"
#include "shardops/exec/matrix.hpp"

namespace shardops::simd {

constexpr Index line_overrun = 64;
/// How many lines of sums one load can feed.
constexpr int most_lines = 6;

/// A term is one line of the input, or the sum or the difference of two.
enum class Fold { none, sum, difference };

/// For each j < lines and q < columns:  out[targets[j] + q] (+)= the sum over i < terms[j] of factor(i, j) * term(i,
/// q). Each term has one offset into the input, or two if it is folded, and one factor for each line that it feeds.
struct LineSums {
  int lines = 0;
  Fold fold = Fold::none;
  bool accumulate = false;
  int columns = 0;
  /// They never rise with j. If folded, they are all the same.
  int terms[most_lines] = {};
  Index targets[most_lines] = {};
};

void sum_lines(LineSums const& sums, Index const* offsets, float const* factors, float const* in, float* out);
void sum_lines(LineSums const& sums, Index const* offsets, double const* factors, double const* in, double* out);

/// c (+)= a * b, for an `a` too small to repay a GEMM's packing.
void thin_product(Matrix<float const> a, Matrix<float const> b, Matrix<float> c, bool accumulate);
void thin_product(Matrix<double const> a, Matrix<double const> b, Matrix<double> c, bool accumulate);

}  // namespace shardops::simd
