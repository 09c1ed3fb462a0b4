#pragma once

#include <algorithm>

#include "shardops/ops/knn/host/search_simd.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

/// Gives one query's candidates their final scores.
template <class T>
class HostRescore {
 public:
  using R = Real<T>;

  /// `wide` has room for the query in float64.
  HostRescore(TrainRows<T> const& train, Queries<T> const& queries, Index query, double* wide)
      : train_(train), query_(&queries.rows(query, 0)), squares_(queries.terms(query).squares), wide_(wide) {}

  void operator()(Candidate<R>* candidates, Index count) const {
    auto const sum_terms = simd::knn_kernels<T>().sums[static_cast<int>(train_.metric)];
    Index const features = side(train_.rows, 1);
    for (Index j = 0; j < features; ++j) wide_[j] = query_[j];
    Index const open =
        std::partition(candidates, candidates + count, [](Candidate<R> const& each) { return !each.is_exact(); }) -
        candidates;
    if (open == 0) return;
    Rows rows = rows_from(candidates, 0, open);
    for (Index first = 0; first < open; first += group) {
      Rows const next = rows_from(candidates, first + group, open);
      simd::KnnSums const totals = sum_terms({wide_, 1, features}, rows, next);
      for (Index i = 0; i < lesser(group, open - first); ++i) {
        Candidate<R>& candidate = candidates[first + i];
        candidate.lower = candidate.upper =
            final_score<R>(train_.metric, totals.sums[i], squares_, totals.row_squares[i]);
      }
      rows = next;
    }
  }

 private:
  using Rows = simd::KnnGroup<T const*>;
  static constexpr Index group = std::tuple_size_v<Rows>;

  /// The last candidate's row fills up a short group.
  Rows rows_from(Candidate<R> const* candidates, Index first, Index count) const {
    Rows rows{};
    for (Index i = 0; i < group; ++i) rows[i] = &train_.rows(candidates[lesser(first + i, count - 1)].row, 0);
    return rows;
  }

  TrainRows<T> const& train_;
  T const* query_;
  double squares_;
  double* wide_;
};

}  // namespace shardops::knn
