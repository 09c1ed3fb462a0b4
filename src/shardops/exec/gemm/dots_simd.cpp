#include "shardops/exec/gemm/dots_simd.hpp"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/exec/gemm/dots_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int tile_rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 6 : 4;
constexpr int tile_columns = 4 - (HWY_TARGET == HWY_AVX2 ? 1 : 0);
constexpr Index most_vectors = 256;

/// Rows and columns beyond the last repeat it, and their sums are dropped.
template <int Rows, int Columns, class R>
HWY_NOINLINE void add_tile(Dots<R> const& dots, Index row, Index column) {
  hn::ScalableTag<R> const d;
  using Vector = hn::Vec<decltype(d)>;
  constexpr Index lanes = hn::MaxLanes(d);
  R const* a[Rows];
  R const* b[Columns];
  for (int i = 0; i < Rows; ++i) a[i] = dots.a + lesser(row + i, dots.totals.rows - 1) * dots.a_stride;
  for (int j = 0; j < Columns; ++j) {
    Index const own = lesser(column + j, dots.totals.columns - 1);
    b[j] = dots.b + (dots.b_offsets != nullptr ? dots.b_offsets[own] : own * dots.b_stride);
  }
  Vector sums[Rows * Columns];
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Columns; ++i) sums[i] = hn::Zero(d);
  auto const add = [&](Index in_a, Index in_b, auto const& load) HWY_ATTR {
    Vector right[Columns];
    HWY_UNROLL(9)
    for (int j = 0; j < Columns; ++j) right[j] = load(b[j] + in_b);
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i) {
      Vector const left = load(a[i] + in_a);
      HWY_UNROLL(9)
      for (int j = 0; j < Columns; ++j) sums[i * Columns + j] = hn::MulAdd(left, right[j], sums[i * Columns + j]);
    }
  };
  Index const whole = dots.length / lanes * lanes;
  // The last vector of a run overlaps the one before it.
  auto const repeated = hn::FirstN(d, whole + lanes - dots.length);
  for (Index run = 0; run < dots.runs; ++run) {
    Index const in_a = run * dots.a_run_stride, in_b = run * dots.b_run_stride;
    for (Index i = 0; i < whole; i += lanes) {
      add(in_a + i, in_b + i, [&](R const* from) HWY_ATTR { return hn::LoadU(d, from); });
    }
    if (whole == dots.length) continue;
    add(in_a + dots.length - lanes, in_b + dots.length - lanes,
        [&](R const* from) HWY_ATTR { return hn::IfThenZeroElse(repeated, hn::LoadU(d, from)); });
  }
  R results[Rows * Columns];
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Columns; ++i) results[i] = hn::GetLane(hn::SumOfLanes(d, sums[i]));
  for (Index i = 0; i < lesser<Index>(Rows, dots.totals.rows - row); ++i) {
    for (Index j = 0; j < lesser<Index>(Columns, dots.totals.columns - column); ++j) {
      dots.totals(row + i, column + j) += results[i * Columns + j];
    }
  }
}

template <int Rows, int Columns, class R>
void add_tiles(Dots<R> const& dots, Index row) {
  for (Index column = 0; column < dots.totals.columns; column += Columns) add_tile<Rows, Columns>(dots, row, column);
}

template <class R>
void add_without_vectors(Dots<R> const& dots) {
  for (Index i = 0; i < dots.totals.rows; ++i) {
    for (Index j = 0; j < dots.totals.columns; ++j) {
      R const* a = dots.a + i * dots.a_stride;
      R const* b = dots.b + (dots.b_offsets != nullptr ? dots.b_offsets[j] : j * dots.b_stride);
      for (Index run = 0; run < dots.runs; ++run, a += dots.a_run_stride, b += dots.b_run_stride) {
        R sum = 0;
        for (Index k = 0; k < dots.length; ++k) sum += a[k] * b[k];
        dots.totals(i, j) += sum;
      }
    }
  }
}

template <class R>
void add_all(Dots<R> const& dots) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  if (dots.length < lanes) return add_without_vectors(dots);
  if (dots.runs * ceil_div(dots.length, lanes) > most_vectors) {
    Dots<R> first = dots, second = dots;
    if (dots.runs > 1) {
      second.runs -= first.runs /= 2;
      second.a += first.runs * dots.a_run_stride, second.b += first.runs * dots.b_run_stride;
    } else {
      second.length -= first.length = round_up(dots.length / 2, lanes);
      second.a += first.length, second.b += first.length;
    }
    add_all(first);
    return add_all(second);
  }
  for (Index row = 0; row < dots.totals.rows;) {
    Index const left = dots.totals.rows - row;
    if (left == 1) return add_tiles<1, 9>(dots, row);
    if (left == 2 || (left == 4 && tile_rows == 6)) {
      add_tiles<2, tile_rows == 6 ? 9 : 4>(dots, row);
      row += 2;
    } else {
      add_tiles<tile_rows, tile_columns>(dots, row);
      row += tile_rows;
    }
  }
}

}  // namespace

auto all_dot_kernels() { return std::tuple(&add_all<float>, &add_all<double>); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_dot_kernels);

template <class R>
void add_dots(Dots<R> const& dots) {
  std::get<void (*)(Dots<R> const&)>(HWY_DYNAMIC_DISPATCH(all_dot_kernels)())(dots);
}

template void add_dots(Dots<float> const&);
template void add_dots(Dots<double> const&);

}  // namespace shardops::simd
#endif
