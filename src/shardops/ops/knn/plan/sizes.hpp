#pragma once

// What a plan accepts, allocates and sends, from shapes alone.

#include <array>

#include "shardops/core/cost.hpp"
#include "shardops/ops/knn/kernel.hpp"
#include "shardops/ops/knn/vote.hpp"

namespace shardops::knn {

/// Throws InputError for options that do not suit a train set of `all_rows` rows.
void require_valid(Problem const& problem, Index all_rows);

/// What a batch takes of the workspace. The kernel gets the rest.
template <class T>
struct BatchViews {
  BatchViews(Problem const& problem, Workspace& workspace)
      : queries(workspace.take<T>(problem.batch, problem.features)),
        terms(workspace.take<QueryTerms<Real<T>>>(problem.batch)),
        floors(workspace.take<Real<T>>(problem.batch, problem.pieces > 1 ? 1 : 0)),
        self_places(workspace.take<Index>(problem.options.exclude_self ? problem.batch : 0)) {
    for (int set = 0; set < (problem.ranks > 1 || problem.pieces > 1 ? 3 : 1); ++set) {
      lists[set] = Neighbours<Real<T>>::take(problem, workspace);
    }
  }

  Out<T, 2> queries;
  Out<QueryTerms<Real<T>>, 1> terms;
  Out<Real<T>, 2> floors;
  Out<Index, 1> self_places;
  /// This rank's, another rank's or the earlier pieces', and the two merged. With nothing to merge there is only one.
  std::array<Neighbours<Real<T>>, 3> lists;
};

/// What a vote takes of the same workspace, as Votes describes it.
struct VoteViews {
  VoteViews(Problem const& problem, Kernel form, Workspace& workspace);

  Out<Index, 2> hits;
  Out<Voter, 2> voters;
};

/// Here and below, the `rows` of a stream are those of its longest piece.
Index workspace_bytes(Problem problem);

/// Problem::batch.
Index largest_batch(Problem problem);

/// How many rows one launch packs or measures.
Index rows_per_launch(Index features);

/// For `queries` in all, split evenly over the ranks.
Cost cost_of(Problem problem, Index queries, int rank);

}  // namespace shardops::knn
