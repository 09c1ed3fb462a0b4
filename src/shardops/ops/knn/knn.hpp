#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/knn/options.hpp"

namespace shardops {

/// Counts over the queries of all ranks, with one entry for each of `vote_k`. Those of several batches add up.
struct KnnHits {
  Index queries = 0;
  /// The queries whose own label won the vote.
  std::vector<Index> top1;
  /// The queries whose own label had a voter and came among the first five.
  std::vector<Index> top5;
};

/// A rank's train rows, for a plan that holds only a piece of them at a time. Its functions must not communicate.
template <class T>
struct KnnStream {
  struct Piece {
    /// [rows, d], or [d, rows] with `train_transposed`.
    In<T, 2> train;
    /// [rows], if the stream is `labelled`.
    In<Index, 1> labels{};
  };

  Index rows = 0;
  Index features = 0;
  bool labelled = false;
  /// The most rows in a piece.
  Index piece_rows = 0;
  /// Gives some of this rank's rows, counted from 0, or perhaps none. The plan has copied them before it calls either
  /// function again. What it throws is thrown on all ranks.
  std::function<Piece(Range rows)> read{};
  /// Optional. Names the rows of the next `read`, so that they can be fetched while the plan searches.
  std::function<void(Range rows)> prefetch{};
};

/// Exact k nearest neighbours in a train set whose rows are spread over `comm`. T is float, double or bfloat16.
///
/// A row's id is its place in the shards laid end to end by rank. Scores are summed in float64 and rounded once, and
/// equal ones go to the lower id. So no result depends on the shards, the batches or the threads, and a smaller k
/// gives a prefix of a larger.
///
/// Every call but algorithm() is collective, and throws InputError on all ranks if any has a wrong shape, a value
/// that is not finite, or one so large that a score could overflow. Any rank may have no train rows, or no queries.
template <class T>
class Knn {
 public:
  /// `train` is this rank's [n, d] rows, and `labels` their [n] labels. The plan copies both, in the order of `space`,
  /// and waits for it.
  Knn(Space const& space, Comm const& comm, In<T, 2> train, KnnOptions const& options);
  Knn(Space const& space, Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options);
  /// The same on `Space()`.
  Knn(Comm const& comm, In<T, 2> train, KnnOptions const& options);
  Knn(Comm const& comm, In<T, 2> train, In<Index, 1> labels, KnnOptions const& options);
  /// Reads the first piece. Each run starts with the piece that is held and reads all the others, so give it many
  /// queries. The results are those of a plan that holds every row.
  Knn(Space const& space, Comm const& comm, KnnStream<T> train, KnnOptions const& options);
  Knn(Knn&& other) noexcept;
  Knn& operator=(Knn&& other) noexcept;
  ~Knn();

  /// `queries` are this rank's own [q, d], with any q at each call. The outputs are [q, k], best first.
  void run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids);
  void run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids, Out<Index, 2> labels);
  /// For `exclude_self`, where a call has only some of the queries. Those of all ranks, laid end to end, stand for the
  /// train rows from `first_query`, which is otherwise 0.
  void run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids, Index first_query);
  void run(Space const& space, In<T, 2> queries, Out<Real<T>, 2> scores, Out<Index, 2> ids, Out<Index, 2> labels,
           Index first_query);

  /// From the `scores` and `labels` that run gave, writes the winning labels to `predictions` [vote_k.size(), q].
  /// Equal votes go to the lower label.
  void vote(Space const& space, In<Real<T>, 2> scores, In<Index, 2> labels, Out<Index, 2> predictions);
  /// The same, and holds the votes against the [q] true `query_labels`.
  KnnHits vote(Space const& space, In<Real<T>, 2> scores, In<Index, 2> labels, In<Index, 1> query_labels,
               Out<Index, 2> predictions);

  std::string algorithm() const;

 private:
  class Plan;
  std::unique_ptr<Plan> plan_;
};

}  // namespace shardops
