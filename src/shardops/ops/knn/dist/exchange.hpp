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

/// Collective. Merges all ranks' `lists[0]`, which cover the batch, and writes the final lists of this rank's own
/// queries to `results`. With several ranks it overwrites all three `lists`.
template <class R>
void merge_neighbours(Space const& space, Comm const& comm, Kernel form, KnnMetric metric, QueryBatch const& batch,
                      std::array<Neighbours<R>, 3> lists, Neighbours<R> const& results);

}  // namespace shardops::knn
