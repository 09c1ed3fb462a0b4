#pragma once

#include <tuple>

#include "shardops/core/element.hpp"

namespace shardops::simd {

/// Rows of products between train rows and queries. For product p of row i and query j, the score is at most
/// gains[j] * p + slopes[j] * row_terms[i] + offsets[j], where p is first multiplied by row_terms[i] if `scaled`.
template <class R>
struct KnnStrip {
  /// A hit is given as row * hit_stride + query.
  static constexpr Index hit_stride = 1024;

  R const* products;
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

  /// Lists the products whose score may reach their query's bar, and returns their number. It may write 16 more.
  Index (*find_hits)(KnnStrip<R> const& strip, R* hits);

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
