#pragma once

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"
#include "shardops/ops/knn/candidate.hpp"

namespace shardops::knn {

/// A rank's train rows, as the kernels see them.
template <class T>
struct Shard {
  using R = Real<T>;

  KnnMetric metric;
  Index k;
  /// The id of the first row.
  Index first_id;
  /// As given, but for cosine each is scaled by a power of two.
  Matrix<T const> rows;
  /// For each row its length (inner product), the inverse of that (cosine), or its squared distance from the centre
  /// (l2). NaN for a row that can be no query's neighbour.
  R const* terms;
  /// Taken from rows and queries before the GEMM; null for none.
  R const* center;
  Index const* labels;

  /// Writes one place of a query's list, from its `count` candidates, settled and sorted.
  SHARDOPS_HOST_DEVICE void write(Lists<R> const& lists, Index query, Index place, Candidate<R> const* best,
                                  Index count) const {
    if (place >= count) return lists.set(query * k + place, Cut<R>().score, no_row, 0);
    Index const row = best[place].row;
    lists.set(query * k + place, best[place].lower, first_id + row, labels != nullptr ? labels[row] : 0);
  }
};

/// Queries, scaled as the shard's rows are, with the terms of their bounds.
template <class T>
struct Queries {
  Matrix<T const> rows;
  QueryTerms<Real<T>> const* terms;
};

}  // namespace shardops::knn
