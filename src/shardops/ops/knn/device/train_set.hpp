#pragma once

#include "shardops/ops/knn/plan/sizes.hpp"

namespace shardops::knn {

/// How far a GEMM's products can be trusted.
struct ErrorModel {
  KnnMetric metric;
  /// Bounds all rounding errors together, as a share of |q| |x|, or of |q|^2 + |x|^2 for l2.
  double relative;
  /// Lengths count as at least this, which covers what underflows.
  double least_length;
  /// Sums of whole numbers below this are exact.
  double exact_below;
  /// The largest squared length of a row if all hold whole numbers, else infinity.
  double whole_squares;
};

/// A rank's copy of its train rows, and what bounds the error of a GEMM on them.
template <class T>
class TrainSet {
 public:
  /// Waits for `space`. Throws InputError, on this rank alone, as require_scorable does.
  TrainSet(Space const& space, Problem const& problem, Kernel form, In<T, 2> train, In<Index, 1> labels,
           Index first_id);

  TrainRows<T> const& rows() const { return train_; }

  /// Refuses a value that is not finite, or so large that a score could overflow.
  void require_scorable(Space const& space, char const* key, In<T, 2> rows, Index first_row) const;

  /// Scales `queries` in place if the metric asks for it, and fills `terms`.
  Queries<T> prepare(Space const& space, Out<T, 2> queries, Out<QueryTerms<Real<T>>, 1> terms) const;

 private:
  Kernel form_;
  ErrorModel model_;
  Buffer<T> rows_;
  Buffer<Real<T>> terms_;
  Buffer<Real<T>> center_;
  Buffer<Index> labels_;
  TrainRows<T> train_;
};

/// Sets the terms of rows that repeat k earlier ones to NaN, so that a search never meets more than k equal rows. It
/// may miss a row that is repeated seldom.
template <class T>
void exclude_duplicates(Space const& space, In<T, 2> rows, Index k, Out<Real<T>, 1> terms);

}  // namespace shardops::knn
