#pragma once

// From the float16 screen's bounds to exact neighbours: a threshold, a filter, and the rescoring of what passes.

#include "shardops/ops/knn/device/screen.hpp"

namespace shardops::knn {

struct alignas(8) ScoredRow {
  float score;
  int row;

  KOKKOS_FUNCTION bool operator<(ScoredRow const& other) const { return beats(score, row, other.score, other.row); }
};

/// The queries that the screen has left without neighbours, in no order.
struct MissedQueries {
  Out<int, 1> count;
  Out<int, 1> queries;
};

/// The first `sample.size` columns of `bounds` are those of the first of `rows`. Empties `missed`.
void set_thresholds(Space const& space, ScreenSample const& sample, In<float16, 2> queries, In<float16, 2> rows,
                    In<float16, 2> bounds, ScreenLists const& lists, MissedQueries const& missed);

/// `bounds` are [queries, the packed rows from `first_place`].
void filter_bounds(Space const& space, In<float16, 2> bounds, Index first_place, ScreenLists const& lists);

/// Writes a query's neighbours if its candidates are proven to hold them all, and else adds it to `missed`.
/// `shortlists` are scratch.
template <class T>
void rescore_candidates(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, ShuffledOrder order,
                        ScreenLists const& lists, Out<ScoredRow, 2> shortlists, Neighbours<float> const& neighbours,
                        MissedQueries const& missed);

}  // namespace shardops::knn
