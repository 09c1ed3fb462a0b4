#pragma once

// A batch's queries go to every rank, and their lists of neighbours come back, by recursive halving.

#include <array>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

/// Some consecutive queries, out of those of all ranks laid end to end.
struct QueryBatch {
  /// Each rank's queries.
  std::vector<Range> const& owned;
  Range queries;

  /// The places in the batch of the queries that `ranks` own.
  Range places_of(Range ranks) const {
    auto const place = [&](Index query) { return clamped(query, queries.begin, queries.end) - queries.begin; };
    return {place(owned[ranks.begin].begin), place(owned[ranks.end - 1].end)};
  }
};

/// Collective. Gives every rank the whole batch, of which `rows` holds this rank's own queries.
template <class T>
void share_queries(Space const& space, Comm const& comm, QueryBatch const& batch, Out<T, 2> rows);

/// The caller's lists for this rank's own queries of a batch.
template <class R>
struct Results {
  Neighbours<R> lists;
  KnnMetric metric;
  /// Whether `lists` hold the neighbours from earlier pieces of the train set.
  bool are_begun;
  /// Scratch for each query, if none may find its own row, and else empty. The first query's row is `first_self`.
  Out<Index, 1> self_places;
  Index first_self;

  /// From a kernel's score to the caller's, and back. Either way a zero of any sign becomes +0.
  KOKKOS_FUNCTION R converted(R score) const { return metric == KnnMetric::l2 ? 0 - score : 0 + score; }
};

/// Collective. Gives every rank the last score in the `results` of each query of the batch.
template <class R>
void share_floors(Space const& space, Comm const& comm, QueryBatch const& batch, Results<R> const& results,
                  Out<R, 2> floors);

/// Collective. Merges all ranks' `lists[0]`, which cover the batch, into the `results`. Unless there is nothing to
/// merge, it overwrites all three `lists`.
template <class R>
void merge_neighbours(Space const& space, Comm const& comm, Kernel form, QueryBatch const& batch,
                      std::array<Neighbours<R>, 3> lists, Results<R> const& results);

}  // namespace shardops::knn
