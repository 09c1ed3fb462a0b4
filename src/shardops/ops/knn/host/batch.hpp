#pragma once

// What the tasks of one run on a host share.

#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/rescore.hpp"
#include "shardops/ops/knn/host/search.hpp"
#include "shardops/ops/knn/host/top_k.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// The workspace of a run.
template <class R>
struct HostViews {
  HostViews(Problem const& problem, HostTiling const& tiling, bool stages, Workspace& workspace)
      : prune_at(lesser(list_length(lesser(problem.listed(), problem.rows), tiling), problem.rows + 1)) {
    Index const workers = host_workers();
    Index const capacity = prune_at + simd::KnnPatch<R>::most_rows;
    Index const lists = greater(problem.batch, problem.fitting<Candidate<R>>(
                                                   0.3, capacity, workers * lesser(problem.batch, 2 * largest_block)));
    auto const lines = [](Index count) { return round_up(count, query_lanes); };
    top_k = workspace.take<TopK<R>>(lists);
    candidates = workspace.take<Candidate<R>>(lists, capacity);
    queries = workspace.take<R>(problem.features, lines(problem.batch) + query_lanes);
    query_rows = workspace.take<R>(tiling.filters ? problem.batch : 0, lines(problem.features));
    scratch = workspace.take<R>(workers, lines(tiling.scratch));
    staged_rows = workspace.take<R>(workers, stages ? lines(tiling.tile_rows * problem.features) : 0);
    screen_terms = workspace.take<R>(workers, 4 * tiling.block);
    lower_bounds = workspace.take<R>(lesser(workers, lists), lines(capacity + query_lanes));
    wide_queries = workspace.take<double>(lesser(workers, lists), (1 + simd::dense_queries) * lines(problem.features));
  }

  /// A filter's hits take longer, so its thresholds are raised more often.
  static Index list_length(Index k, HostTiling const& tiling) { return k + (tiling.filters ? k / 4 : k) + 32; }

  /// A list of candidates is pruned when it has this many, and has room for those of one more patch.
  Index prune_at;
  /// At least one list for each query of a batch. A short batch gives each query several, for different rows.
  Out<TopK<R>, 1> top_k;
  Out<Candidate<R>, 2> candidates;
  Out<R, 2> queries;
  Out<R, 2> query_rows;
  /// A row for each worker, of whole cache lines.
  Out<R, 2> scratch;
  Out<R, 2> staged_rows;
  Out<R, 2> screen_terms;
  /// Likewise; but with fewer lists than workers there are as few tasks, and a row for each of those.
  Out<R, 2> lower_bounds;
  Out<double, 2> wide_queries;
};

/// A run, as all its tasks see it.
template <class T>
struct HostBatch {
  using R = Real<T>;

  TrainRows<T> train;
  Queries<T> queries;
  HostViews<R> views;
  /// [features, queries]
  Matrix<R> factor{};

  Index list_of(Index query, Index slice) const { return slice * side(queries.rows, 0) + query; }
  Index selection_row(Index task, int worker) const {
    return side(views.lower_bounds, 0) < side(views.scratch, 0) ? task : worker;
  }
  HostTopK<R> selection(Index list, Index row) const {
    return {views.top_k(list), &views.candidates(list, 0), train.k, &views.lower_bounds(row, 0)};
  }
  HostRescore<T> rescoring(Index query, Index row) const {
    return {train, queries, query, &views.wide_queries(row, 0)};
  }

  /// Centres them into any `query_rows`, and into `factor`, where they are transposed and padded with zeros.
  void stage_queries() {
    Matrix<T const> const rows = matrix_of(queries.rows);
    Index const padded = round_up(rows.rows, query_lanes);
    factor = {views.queries.data(), rows.columns, padded, padded + query_lanes};
    host_for("shardops::knn::stage_queries", padded / query_lanes, [&](Index task, int /*worker*/) {
      for (Index i = task * query_lanes; views.query_rows.size() > 0 && i < lesser((task + 1) * query_lanes, rows.rows);
           ++i) {
        simd::knn_kernels<T>().stage(rows.row(i), 0, 1, rows.columns, train.center.data(), &views.query_rows(i, 0));
      }
      for (Index j = 0; j < rows.columns; ++j) {
        R const center = train.center.size() > 0 ? train.center(j) : 0;
        for (Index i = task * query_lanes; i < (task + 1) * query_lanes; ++i) {
          factor(j, i) = i < rows.rows ? rows(i, j) - center : 0;
        }
      }
    });
  }

  /// Joins the query's lists of candidates in the first, and writes its neighbours.
  void finish(Index query, Index slices, Index row, Neighbours<R> const& lists) const {
    TopK<R>& top_k = views.top_k(query);
    Out<Candidate<R>, 1> const best = Kokkos::subview(views.candidates, query, Kokkos::ALL());
    HostRescore<T> const rescore = rescoring(query, row);
    for (Index slice = 1; slice < slices; ++slice) {
      Index const other = list_of(query, slice);
      for (Index i = 0; i < views.top_k(other).count; ++i) {
        best(top_k.count) = views.candidates(other, i);
        top_k.count += top_k.threshold.admits(views.candidates(other, i));
        if (top_k.count >= views.prune_at) selection(query, row).make_room(rescore);
      }
    }
    selection(query, row).finish(rescore);
    for (Index place = 0; place < train.k; ++place) train.write(lists, query, place, best, top_k.count);
  }
};

}  // namespace shardops::knn
