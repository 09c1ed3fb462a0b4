#pragma once

#include <array>
#include <cstdint>
#include <tuple>

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops::simd {

/// A patch of the products between train rows and queries. For product p of row i and query j, the score is at most
/// gains[j] * p + slopes[j] * w + offsets[j], with w = row_terms[i * row_step]; if `scaled`, p is first multiplied by
/// w.
template <class R>
struct KnnPatch {
  static constexpr Index most_rows = 24;
  static constexpr Index most_queries = 64;
  /// A bit for each row.
  using RowSet = std::conditional_t<sizeof(R) == 4, std::uint32_t, std::uint64_t>;

  R const* products;
  Index stride;
  Index rows;
  /// A multiple of 16.
  Index queries;
  bool scaled;
  R const* row_terms;
  Index row_step;
  R const* gains;
  R const* slopes;
  R const* offsets;
  R const* thresholds;
};

/// Rows that are scored together: memory serves several streams faster than one.
template <class T>
using KnnGroup = std::array<T, 8>;

/// A group may instead be so many queries by so many rows, which share their loads.
constexpr Index dense_queries = 4, dense_rows = 2;

/// A query of a block, and a row of a tile.
struct KnnHit {
  std::uint16_t query;
  std::uint16_t row;
};

/// Sums in float64, whose order depends on the length of the rows alone.
struct KnnSums {
  KnnGroup<double> sums;
  KnnGroup<double> row_squares;
};

template <class T>
struct KnnKernels {
  using R = Real<T>;

  /// Gives each query the rows whose score may reach its threshold. Returns a bit for each query that has any.
  std::uint64_t (*find_hits)(KnnPatch<R> const& patch, typename KnnPatch<R>::RowSet* hits);

  /// A number that at least k of `count` values reach, and at most k + slack unless they lie very close. It may
  /// overwrite the 16 values after them.
  R (*reached_by)(R* values, Index count, Index k, Index slack);

  /// Widens `count` rows and subtracts `center`, unless it is null.
  void (*stage)(T const* rows, Index stride, Index count, Index features, R const* center, R* staged);

  void (*multiply_hits)(Matrix<R const> queries, Matrix<R const> rows, KnnHit const* hits, Index count, R* products);

  /// For each KnnMetric. They also fetch the `next` rows into the cache.
  using Sum = KnnSums (*)(Matrix<double const> queries, KnnGroup<T const*> const& rows, KnnGroup<T const*> const& next);
  std::array<Sum, 3> sums;
  std::array<Sum, 3> dense_sums;
};

using AllKnnKernels = std::tuple<KnnKernels<float>, KnnKernels<double>, KnnKernels<bfloat16>>;

/// Those for this CPU.
AllKnnKernels knn_kernels();

template <class T>
KnnKernels<T> knn_kernels() {
  return std::get<KnnKernels<T>>(knn_kernels());
}

}  // namespace shardops::simd
