#pragma once

#include <cstdint>
#include <tuple>

#include "shardops/core/element.hpp"

namespace shardops::simd {

/// A patch of the products between train rows and queries. For product p of row i and query j, the score is at most
/// gains[j] * p + slopes[j] * row_terms[i] + offsets[j], where p is first multiplied by row_terms[i] if `scaled`.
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
  R const* gains;
  R const* slopes;
  R const* offsets;
  R const* bars;
};

/// Sums in float64, whose order depends on the length alone.
struct KnnSums {
  double sum = 0;
  double row_squares = 0;
};

template <class T>
struct KnnKernels {
  using R = Real<T>;

  /// Gives each query the rows whose score may reach its bar. Returns a bit for each query that has any.
  std::uint64_t (*find_hits)(KnnPatch<R> const& patch, typename KnnPatch<R>::RowSet* hits);

  /// A number that at least k of `count` values reach, and at most k + slack unless they lie very close. It may
  /// overwrite the 16 values after them.
  R (*reached_by)(R* values, Index count, Index k, Index slack);

  /// Widens `count` rows and subtracts `center`, unless it is null.
  void (*stage)(T const* rows, Index count, Index features, R const* center, R* staged);

  /// These also fetch the row `later` into the cache.
  KnnSums (*dot)(double const* query, T const* row, T const* later, Index features);
  KnnSums (*dot_and_squares)(double const* query, T const* row, T const* later, Index features);
  KnnSums (*distance)(double const* query, T const* row, T const* later, Index features);
};

using AllKnnKernels = std::tuple<KnnKernels<float>, KnnKernels<double>, KnnKernels<bfloat16>>;

/// Those for this CPU.
AllKnnKernels knn_kernels();

template <class T>
KnnKernels<T> knn_kernels() {
  return std::get<KnnKernels<T>>(knn_kernels());
}

}  // namespace shardops::simd
