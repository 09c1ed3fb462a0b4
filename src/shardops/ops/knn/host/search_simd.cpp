#include "shardops/ops/knn/host/search_simd.hpp"

#include <algorithm>
#include <limits>

#include "shardops/ops/knn/options.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/knn/host/search_simd.cpp"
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

/// For `Vectors` vectors of queries from `first`. It takes no branch on the data, as hits come at random.
template <bool Scaled, int Vectors, class R>
HWY_INLINE std::uint64_t scan_columns(KnnPatch<R> const& patch, Index first, typename KnnPatch<R>::RowSet* hits) {
  hn::ScalableTag<R> const d;
  hn::RebindToUnsigned<decltype(d)> const du;
  auto const lanes = static_cast<Index>(Lanes(d));
  hn::Vec<decltype(du)> rows[Vectors];
  for (auto& set : rows) set = Zero(du);
  auto bit = Set(du, 1);
  for (Index i = 0; i < patch.rows; ++i, bit = Add(bit, bit)) {
    auto const term = Set(d, patch.row_terms[i * patch.row_step]);
    for (int v = 0; v < Vectors; ++v) {
      Index const j = first + v * lanes;
      auto const product = LoadU(d, patch.products + i * patch.stride + j);
      auto const rest = MulAdd(LoadU(d, patch.slopes + j), term, LoadU(d, patch.offsets + j));
      auto const upper = MulAdd(LoadU(d, patch.gains + j), Scaled ? Mul(product, term) : product, rest);
      rows[v] = Or(rows[v], IfThenElseZero(RebindMask(du, Ge(upper, LoadU(d, patch.thresholds + j))), bit));
    }
  }
  std::uint64_t queries = 0;
  for (int v = 0; v < Vectors; ++v) {
    StoreU(rows[v], du, hits + first + v * lanes);
    std::uint8_t any[8] = {};
    StoreMaskBits(du, Not(Eq(rows[v], Zero(du))), any);
    queries |= std::uint64_t{any[0] + 256U * any[1]} << (first + v * lanes);
  }
  return queries;
}

template <bool Scaled, class R>
std::uint64_t scan(KnnPatch<R> const& patch, typename KnnPatch<R>::RowSet* hits) {
  auto const lanes = static_cast<Index>(Lanes(hn::ScalableTag<R>()));
  std::uint64_t queries = 0;
  Index j = 0;
  for (; j + 2 * lanes <= patch.queries; j += 2 * lanes) queries |= scan_columns<Scaled, 2>(patch, j, hits);
  return j < patch.queries ? queries | scan_columns<Scaled, 1>(patch, j, hits) : queries;
}

template <class R>
Index count_reaching(R const* values, Index count, R least) {
  hn::ScalableTag<R> const d;
  std::size_t reaching = 0;
  for (Index i = 0; i < count; i += Lanes(d)) reaching += CountTrue(d, Ge(LoadU(d, values + i), Set(d, least)));
  return static_cast<Index>(reaching);
}

/// Adds the terms of as many of `features` as fill whole vectors, and returns where they end.
template <KnnMetric Metric, int Queries, class D, class T>
HWY_INLINE Index add_terms(D d, Matrix<double const> queries, KnnGroup<T const*> const& rows,
                           KnnGroup<T const*> const& next, Range features, KnnSums& totals) {
  constexpr int group = std::tuple_size_v<KnnGroup<T>>, height = group / Queries;
  constexpr Index line = 64 / sizeof(T);
  auto const lanes = static_cast<Index>(Lanes(d));
  if (features.size() < lanes) return features.begin;
  hn::Vec<D> sums[group];
  hn::Vec<D> squares[group];
  for (int r = 0; r < group; ++r) sums[r] = squares[r] = Zero(d);
  Index j = features.begin;
  for (; j + lanes <= features.end; j += lanes) {
    hn::Vec<D> q[Queries];
    for (int i = 0; i < Queries; ++i) q[i] = LoadU(d, &queries(i, j));
    bool const fetch = j % line == 0;
#pragma GCC unroll 8
    for (int r = 0; r < height; ++r) {
      if (fetch) __builtin_prefetch(next[r] + j);
      auto const x = load_widened(d, rows[r] + j);
#pragma GCC unroll 4
      for (int i = 0; i < Queries; ++i) {
        auto& sum = sums[i * height + r];
        sum = Metric == KnnMetric::l2 ? MulAdd(Sub(q[i], x), Sub(q[i], x), sum) : MulAdd(q[i], x, sum);
      }
      if (Metric == KnnMetric::cosine) squares[r] = MulAdd(x, x, squares[r]);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < group; ++r) {
    totals.sums[r] += GetLane(SumOfLanes(d, sums[r]));
    if (Metric == KnnMetric::cosine && r < height) totals.row_squares[r] += GetLane(SumOfLanes(d, squares[r]));
  }
  return j;
}

template <KnnMetric Metric, int Queries, class T>
KnnSums sum_terms(Matrix<double const> queries, KnnGroup<T const*> const& rows, KnnGroup<T const*> const& next) {
  KnnSums totals{};
  Index const done =
      add_terms<Metric, Queries>(hn::ScalableTag<double>(), queries, rows, next, {0, queries.columns}, totals);
  add_terms<Metric, Queries>(hn::CappedTag<double, 1>(), queries, rows, next, {done, queries.columns}, totals);
  return totals;
}

template <int Queries, class T>
constexpr std::array<typename KnnKernels<T>::Sum, 3> sums_by_metric{
    sum_terms<KnnMetric{0}, Queries, T>, sum_terms<KnnMetric{1}, Queries, T>, sum_terms<KnnMetric{2}, Queries, T>};

template <class T>
struct Kernels {
  using R = Real<T>;

  static std::uint64_t find_hits(KnnPatch<R> const& patch, typename KnnPatch<R>::RowSet* hits) {
    return patch.scaled ? scan<true>(patch, hits) : scan<false>(patch, hits);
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

  /// Four at a time, as memory serves several streams faster than one.
  static void multiply_hits(Matrix<R const> queries, Matrix<R const> rows, KnnHit const* hits, Index count,
                            R* products) {
    hn::ScalableTag<R> const d;
    constexpr Index lanes = hn::MaxLanes(d), together = 4;
    Index const whole = rows.columns / (2 * lanes) * (2 * lanes);
    for (Index first = 0; first < count; first += together) {
      R const *q[together], *x[together];
      hn::Vec<decltype(d)> even[together], odd[together];
      for (Index i = 0; i < together; ++i) {
        KnnHit const hit = hits[lesser(first + i, count - 1)];
        q[i] = queries.row(hit.query), x[i] = rows.row(hit.row);
        even[i] = odd[i] = Zero(d);
      }
      R const* const later = queries.row(hits[lesser(first + 2 * together - 1, count - 1)].query);
      auto const add_products = [&](auto has_one_query) HWY_ATTR {
        for (Index j = 0; j < whole; j += 2 * lanes) {
          if (!has_one_query) __builtin_prefetch(later + j);
#pragma GCC unroll 4
          for (Index i = 0; i < together; ++i) {
            R const* const query = q[has_one_query ? 0 : i] + j;
            even[i] = MulAdd(LoadU(d, query), LoadU(d, x[i] + j), even[i]);
            odd[i] = MulAdd(LoadU(d, query + lanes), LoadU(d, x[i] + j + lanes), odd[i]);
          }
        }
      };
      q[0] == q[together - 1] ? add_products(std::true_type()) : add_products(std::false_type());
#pragma GCC unroll 4
      for (Index i = 0; i < together; ++i) {
        R sum = GetLane(SumOfLanes(d, Add(even[i], odd[i])));
        for (Index j = whole; j < rows.columns; ++j) sum += q[i][j] * x[i][j];
        if (first + i < count) products[first + i] = sum;
      }
    }
  }

  static void stage(T const* rows, Index stride, Index count, Index features, R const* center, R* staged) {
    hn::ScalableTag<R> const d;
    auto const lanes = static_cast<Index>(Lanes(d));
    for (Index i = 0; i < count; ++i, rows += stride, staged += features) {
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
  return {Kernels<T>::find_hits,     Kernels<T>::reached_by, Kernels<T>::stage,
          Kernels<T>::multiply_hits, sums_by_metric<1, T>,   sums_by_metric<dense_queries, T>};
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
