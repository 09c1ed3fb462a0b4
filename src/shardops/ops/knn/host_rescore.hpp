#pragma once

#include "shardops/ops/knn/shard.hpp"
#include "shardops/simd/knn_kernels.hpp"

namespace shardops::knn {

/// Gives one query's candidates their final scores.
template <class T>
class HostRescore {
 public:
  using R = Real<T>;

  /// `wide` has room for the query in float64.
  HostRescore(Shard<T> const& shard, Queries<T> const& queries, Index query, double* wide)
      : shard_(shard), query_(queries.rows.row(query)), squares_(queries.terms[query].squares), wide_(wide) {}

  void operator()(Candidate<R>* candidates, Index count) const {
    auto const kernels = simd::knn_kernels<T>();
    auto const sum_terms = shard_.metric == KnnMetric::l2       ? kernels.distance
                           : shard_.metric == KnnMetric::cosine ? kernels.dot_and_squares
                                                                : kernels.dot;
    Index const features = shard_.rows.columns;
    for (Index j = 0; j < features; ++j) wide_[j] = query_[j];
    // The rows lie anywhere in memory, so each sum fetches one that is due a few kilobytes later.
    Index const lead = 1 + 4096 / (features * Index{sizeof(T)} + 256);
    for (Index i = 0; i < count; ++i) {
      Candidate<R>& candidate = candidates[i];
      if (candidate.settled()) continue;
      T const* const later = shard_.rows.row(candidates[lesser(i + lead, count - 1)].row);
      simd::KnnSums const sums = sum_terms(wide_, shard_.rows.row(candidate.row), later, features);
      candidate.lower = candidate.upper = final_score<R>(shard_.metric, sums.sum, squares_, sums.row_squares);
    }
  }

 private:
  Shard<T> const& shard_;
  T const* query_;
  double squares_;
  double* wide_;
};

}  // namespace shardops::knn
