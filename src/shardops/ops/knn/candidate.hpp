#pragma once

// What scoring and selection share. Inside the operator a higher score is always better: l2's are negated.

#include <cmath>
#include <cstdint>

#include "shardops/core/index.hpp"
#include "shardops/ops/knn/options.hpp"

namespace shardops::knn {

constexpr Index no_row = INT64_MAX;

/// The order of the results.
template <class R>
SHARDOPS_HOST_DEVICE bool beats(R score, Index row, R other_score, Index other_row) {
  return score > other_score || (score == other_score && row < other_row);
}

/// A row of the shard, whose final score is known to lie between two bounds.
template <class R>
struct Candidate {
  R lower;
  R upper;
  Index row;

  SHARDOPS_HOST_DEVICE bool is_exact() const { return lower == upper; }
  /// Among rescored candidates, the order of the results.
  SHARDOPS_HOST_DEVICE bool operator<(Candidate const& other) const {
    return beats(lower, row, other.lower, other.row);
  }
};

/// k rows are known to be at least this good.
template <class R>
struct Threshold {
  R score = -static_cast<R>(HUGE_VAL);
  Index row = no_row;

  /// False for bounds that are NaN.
  SHARDOPS_HOST_DEVICE bool admits(Candidate<R> const& candidate) const {
    return candidate.upper >= score && (candidate.upper > score || candidate.row <= row);
  }
};

/// The state of one query's list of candidates among some of the rows.
template <class R>
struct TopK {
  Index count = 0;
  Threshold<R> threshold;
};

/// Turns a query's GEMM product p with a row whose term is w into bounds: gain * p + slope * w + offset. For cosine,
/// p is first multiplied by w. docs/knn.md derives them.
template <class R>
struct QueryTerms {
  struct Line {
    R slope;
    R offset;
  };
  R gain;
  Line lower;
  Line upper;
  /// The query's squared length.
  double squares;

  SHARDOPS_HOST_DEVICE Candidate<R> candidate(KnnMetric metric, R product, R row_term, Index row) const {
    R const estimate = gain * (metric == KnnMetric::cosine ? product * row_term : product);
    return {estimate + (lower.slope * row_term + lower.offset), estimate + (upper.slope * row_term + upper.offset),
            row};
  }
};

/// The score that counts. `sum` is that of q * x, or of (q - x)^2 for l2; the squared lengths matter to cosine alone.
template <class R>
SHARDOPS_HOST_DEVICE R final_score(KnnMetric metric, double sum, double query_squares, double row_squares) {
  if (metric != KnnMetric::cosine || sum == 0) return static_cast<R>(metric == KnnMetric::l2 ? -sum : sum);
  // For whole numbers the first quotient is rounded once, so equal cosines come out equal.
  return static_cast<R>(copysign(sqrt(sum * sum / row_squares / query_squares), sum));
}

}  // namespace shardops::knn
