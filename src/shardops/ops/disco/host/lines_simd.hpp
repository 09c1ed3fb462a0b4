#pragma once

// Weighted sums of lines of numbers, held in registers. All kernels but stream_line work in whole vectors, so they read
// and write up to `line_overrun` elements past the end of each line.

#include "shardops/core/index.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops::simd {

constexpr Index line_overrun = 64;
/// No vector has more elements.
constexpr Index most_lanes = 16;
/// How many lines of sums one term can feed.
constexpr int most_lines = 6;
constexpr int most_odd_lines = 4;

/// Whether lines of differences may ride along with lines of sums. That pays with AVX-512, where every shifted load
/// straddles two cache lines, and there are registers enough.
bool odd_lines_can_join();

/// A term is one line of the input, or the sum or the difference of two.
enum class Fold { none, sum, difference };

/// For each j < lines and q < columns:  out[targets[j] + q] (+)= the sum over i < terms[j] of factor(i, j) * term(i,
/// q). Each term has one offset into the input, or two if it is folded, and one factor for each line that it feeds.
struct LineSums {
  int lines = 0;
  Fold fold = Fold::none;
  /// With Fold::sum, the last few of the lines may take the difference of the same loads.
  int odd_lines = 0;
  bool accumulate = false;
  int columns = 0;
  /// They never rise with j. If folded, they are the same for all sums, and for all differences.
  int terms[most_lines + most_odd_lines] = {};
  Index targets[most_lines + most_odd_lines] = {};
};

void sum_lines(LineSums const& sums, Index const* offsets, float const* factors, float const* in, float* out);
void sum_lines(LineSums const& sums, Index const* offsets, double const* factors, double const* in, double* out);

/// The same for one line without a fold, done for each row of `in` and `out`. The input lines are circles of `columns`
/// elements, after which their first `most_lanes` come again. A term has two offsets: of its line, and of its start
/// there.
void sum_circles(LineSums const& sums, Index const* offsets, float const* factors, Matrix<float const> in,
                 Matrix<float> out);
void sum_circles(LineSums const& sums, Index const* offsets, double const* factors, Matrix<double const> in,
                 Matrix<double> out);

/// c (+)= a * b, for an `a` too small to repay a GEMM's packing.
void thin_product(Matrix<float const> a, Matrix<float const> b, Matrix<float> c, bool accumulate);
void thin_product(Matrix<double const> a, Matrix<double const> b, Matrix<double> c, bool accumulate);

/// to[i] = from[i] + bias, for exactly `count` elements, bypassing the cache. Call finish_streams before another thread
/// may read them.
void stream_line(float const* from, float bias, Index count, float* to);
void stream_line(double const* from, double bias, Index count, double* to);
void finish_streams();

}  // namespace shardops::simd
