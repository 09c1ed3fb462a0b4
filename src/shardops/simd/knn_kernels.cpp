#include "shardops/simd/knn_kernels.hpp"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/simd/knn_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Values of type T, in lanes that are at least as wide.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_widened(D d, T const* values) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, values);
  } else if constexpr (std::is_same_v<hn::TFromD<D>, double>) {
    return hn::PromoteTo(d, load_widened(hn::Rebind<float, D>(), values));
  } else {
    auto const halves = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &values->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<std::uint32_t, D>(), halves)));
  }
}

template <bool Scaled, class R>
Index scan(KnnStrip<R> const strip, R* HWY_RESTRICT hits) {
  hn::ScalableTag<R> const d;
  auto const lanes = static_cast<Index>(Lanes(d));
  Index count = 0;
  for (Index i = 0; i < strip.rows; ++i) {
    auto const term = Set(d, strip.row_terms[i]);
    R const* const products = strip.products + i * strip.queries;
    for (Index j = 0; j < strip.queries; j += lanes) {
      auto const product = Scaled ? Mul(LoadU(d, products + j), term) : LoadU(d, products + j);
      auto const rest = MulAdd(LoadU(d, strip.slopes + j), term, LoadU(d, strip.offsets + j));
      auto const reaches = Ge(MulAdd(LoadU(d, strip.gains + j), product, rest), LoadU(d, strip.bars + j));
      if (AllFalse(d, reaches)) continue;
      auto const places = Add(Iota(d, 0), Set(d, static_cast<R>(i * strip.hit_stride + j)));
      StoreU(Compress(places, reaches), d, hits + count);
      count += static_cast<Index>(CountTrue(d, reaches));
    }
  }
  return count;
}

template <class R>
Index count_reaching(R const* values, Index count, R bar) {
  hn::ScalableTag<R> const d;
  std::size_t reaching = 0;
  for (Index i = 0; i < count; i += Lanes(d)) reaching += CountTrue(d, Ge(LoadU(d, values + i), Set(d, bar)));
  return static_cast<Index>(reaching);
}

enum class Terms { products, products_and_squares, squared_differences };

template <Terms Kind, class D, class T>
HWY_INLINE void add_terms(D d, double const* query, T const* row, hn::Vec<D>& sum, hn::Vec<D>& squares) {
  auto const q = LoadU(d, query);
  auto const x = load_widened(d, row);
  sum = Kind == Terms::squared_differences ? MulAdd(Sub(q, x), Sub(q, x), sum) : MulAdd(q, x, sum);
  if (Kind == Terms::products_and_squares) squares = MulAdd(x, x, squares);
}

template <Terms Kind, class T>
KnnSums sum_terms(double const* query, T const* row, T const* later, Index features) {
  hn::ScalableTag<double> const d;
  auto const lanes = static_cast<Index>(Lanes(d));
  hn::Vec<decltype(d)> sums[4] = {Zero(d), Zero(d), Zero(d), Zero(d)};
  hn::Vec<decltype(d)> squares[4] = {Zero(d), Zero(d), Zero(d), Zero(d)};
  Index j = 0;
  __builtin_prefetch(later + features - 1, 0, 2);
  while (j + 4 * lanes <= features) {
    for (Index i = 0; i < 4 * lanes; i += 64 / sizeof(T)) __builtin_prefetch(later + j + i, 0, 2);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part, j += lanes) add_terms<Kind>(d, query + j, row + j, sums[part], squares[part]);
  }
  __builtin_prefetch(later + j, 0, 2);
  for (; j + lanes <= features; j += lanes) add_terms<Kind>(d, query + j, row + j, sums[0], squares[0]);

  hn::CappedTag<double, 1> const one;
  auto sum = Set(one, GetLane(SumOfLanes(d, Add(Add(sums[0], sums[1]), Add(sums[2], sums[3])))));
  auto square = Zero(one);
  if (Kind == Terms::products_and_squares) {
    square = Set(one, GetLane(SumOfLanes(d, Add(Add(squares[0], squares[1]), Add(squares[2], squares[3])))));
  }
  for (; j < features; ++j) add_terms<Kind>(one, query + j, row + j, sum, square);
  return {GetLane(sum), GetLane(square)};
}

template <class T>
struct Kernels {
  using R = Real<T>;

  static Index find_hits(KnnStrip<R> const& strip, R* hits) {
    return strip.scaled ? scan<true>(strip, hits) : scan<false>(strip, hits);
  }

  /// Bisects the range of the values. Counting takes no branch, which makes it faster than any partition.
  static R reached_by(R* values, Index count, Index k, Index slack) {
    hn::ScalableTag<R> const d;
    auto least = Set(d, values[0]);
    auto most = least;
    StoreU(least, d, values + count);
    for (Index i = 0; i < count; i += Lanes(d)) {
      least = Min(least, LoadU(d, values + i));
      most = Max(most, LoadU(d, values + i));
    }
    StoreU(Set(d, -std::numeric_limits<R>::infinity()), d, values + count);
    R low = GetLane(MinOfLanes(d, least));
    R high = GetLane(MaxOfLanes(d, most));
    for (int step = 0; step < 32; ++step) {
      R const middle = low + (high - low) / 2;
      if (middle <= low || middle >= high) break;
      Index const reaching = count_reaching(values, count, middle);
      if (reaching >= k && reaching <= k + slack) return middle;
      (reaching < k ? high : low) = middle;
    }
    return low;
  }

  static void stage(T const* rows, Index count, Index features, R const* center, R* staged) {
    hn::ScalableTag<R> const d;
    auto const lanes = static_cast<Index>(Lanes(d));
    for (Index i = 0; i < count; ++i, rows += features, staged += features) {
      Index j = 0;
      for (; j + lanes <= features; j += lanes) {
        StoreU(Sub(load_widened(d, rows + j), center != nullptr ? LoadU(d, center + j) : Zero(d)), d, staged + j);
      }
      for (; j < features; ++j) staged[j] = rows[j] - (center != nullptr ? center[j] : 0);
    }
  }
};

template <class T>
KnnKernels<T> kernels_for() {
  return {Kernels<T>::find_hits,
          Kernels<T>::reached_by,
          Kernels<T>::stage,
          sum_terms<Terms::products, T>,
          sum_terms<Terms::products_and_squares, T>,
          sum_terms<Terms::squared_differences, T>};
}

}  // namespace

AllKnnKernels all_knn_kernels() { return {kernels_for<float>(), kernels_for<double>(), kernels_for<bfloat16>()}; }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_knn_kernels);

AllKnnKernels knn_kernels() { return HWY_DYNAMIC_DISPATCH(all_knn_kernels)(); }

}  // namespace shardops::simd
#endif
