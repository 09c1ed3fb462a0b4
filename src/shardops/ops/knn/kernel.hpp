#pragma once

// What a kernel of k-NN is given and must do, and the list of them.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/kernel_list.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/ops/knn/candidate.hpp"

namespace shardops::knn {

/// One rank's part of a search.
struct Problem {
  KnnOptions options;
  Element operand = Element::float32;
  /// This rank's train rows; of a stream, those of one piece.
  Index rows = 0;
  Index features = 0;
  bool labelled = false;
  int ranks = 1;
  /// The most queries of one run. The plan lowers it until its own memory and the kernel's fit `workspace_bytes`.
  Index batch = 1;
  /// Every rank's rows come in this many, which differ by at most one row.
  Index pieces = 1;

  /// The neighbours that a kernel finds. One more than k leaves k when a query's own row is taken out.
  Index listed() const { return options.k + (options.exclude_self ? 1 : 0); }

  /// Whether GEMM sees rows and queries less a centre. Centred bfloat16 values would have to be rounded again.
  bool centered() const { return options.metric == KnnMetric::l2 && operand != Element::bfloat16; }

  /// How many things of `count` values of type Value fit a `share` of `workspace_bytes`, from one up to `most`.
  template <class Value>
  Index fitting(double share, Index count, Index most) const {
    double const things =
        share * static_cast<double>(options.workspace_bytes) / sizeof(Value) / static_cast<double>(count);
    return greater<Index>(things < static_cast<double>(most) ? static_cast<Index>(things) : most, 1);
  }
};

/// [queries, k], best first. Places that no row fills come last.
template <class R>
struct Neighbours {
  Out<R, 2> scores;
  Out<Index, 2> ids;
  /// Without columns where none are wanted.
  Out<Index, 2> labels;

  /// For a whole batch.
  static Neighbours take(Problem const& problem, Workspace& workspace) {
    Index const k = problem.listed();
    return {workspace.take<R>(problem.batch, k), workspace.take<Index>(problem.batch, k),
            workspace.take<Index>(problem.batch, problem.labelled ? k : 0)};
  }

  Neighbours part(Range queries) const {
    return {rows_of(scores, queries), rows_of(ids, queries), rows_of(labels, queries)};
  }

  KOKKOS_FUNCTION void set(Index query, Index place, R score, Index id, Index label) const {
    scores(query, place) = score;
    ids(query, place) = id;
    if (side(labels, 1) > 0) labels(query, place) = label;
  }
  KOKKOS_FUNCTION void copy(Index query, Index place, Neighbours const& from, Index from_place) const {
    set(query, place, from.scores(query, from_place), from.ids(query, from_place),
        side(labels, 1) > 0 ? from.labels(query, from_place) : 0);
  }
};

/// A rank's part of the train set.
template <class T>
struct TrainRows {
  using R = Real<T>;

  KnnMetric metric;
  Index k;
  /// The id of the first row.
  Index first_id;
  /// As given, but for cosine each is scaled by a power of two.
  In<T, 2> rows;
  /// For each row its length (inner product), the inverse of that (cosine), or its squared distance from the centre
  /// (l2). NaN for a row that can be no query's neighbour.
  In<R, 1> terms;
  /// Subtracted from rows and queries before a GEMM; empty for none.
  In<R, 1> center;
  /// Empty for none.
  In<Index, 1> labels;

  /// Writes one place of a query's list, from its `count` candidates, rescored and sorted. Later places get no_row.
  KOKKOS_FUNCTION void write(Neighbours<R> const& lists, Index query, Index place, Out<Candidate<R>, 1> const& best,
                             Index count) const {
    if (place >= count) return leave_empty(lists, query, place);
    write(lists, query, place, best(place).lower, best(place).row);
  }
  KOKKOS_FUNCTION void write(Neighbours<R> const& lists, Index query, Index place, R score, Index row) const {
    lists.set(query, place, score, first_id + row, labels.size() > 0 ? labels(row) : 0);
  }
  KOKKOS_FUNCTION static void leave_empty(Neighbours<R> const& lists, Index query, Index place) {
    lists.set(query, place, Threshold<R>().score, no_row, 0);
  }
};

/// Queries, scaled as the train rows are, with what turns a GEMM's product into bounds on a score.
template <class T>
struct Queries {
  In<T, 2> rows;
  In<QueryTerms<Real<T>>, 1> terms;
  /// [queries, 1], or empty. Earlier pieces of the train set have k rows that score at least this.
  In<Real<T>, 2> floors{};
};

/// Finds the neighbours of a batch of queries among one rank's rows. A score is the final_score of a sum in float64, so
/// a higher one is better, for l2 too, and `beats` orders them. A kernel may pass over any row that its bounds, a NaN
/// term or a floor rule out.
template <class T>
class KnnKernel : public KernelBase<Problem> {
 public:
  /// Comes once, before any run. Here a kernel may make its own copy of the rows, which is its `held_bytes`.
  virtual void set_train(Space const& /*space*/, TrainRows<T> const& /*train*/) {}

  /// Sets every place of `lists`, as TrainRows::write does. For at least one query, in the order of `space`.
  /// Advances `progress` by queries times rows.
  virtual void run(Space const& space, TrainRows<T> const& train, Queries<T> const& queries,
                   Neighbours<Real<T>> const& lists, Workspace workspace, Progress& progress) const = 0;
};

using Entry = KernelEntry<Problem, KnnKernel>;

SHARDOPS_KERNEL_LIST(host_integers, host_panels, host_tiles, device_float16, device_tiles)

}  // namespace shardops::knn
