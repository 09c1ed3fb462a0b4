#pragma once

#include <array>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/knn/candidate.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"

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

/// Holds a batch's lists of neighbours, and merges those of all ranks on their way to the queries' owners.
template <class R>
class Merger {
 public:
  Merger(Job const& job, Index batch);

  /// Where the search writes this rank's lists for the whole batch.
  Lists<R> local() const { return lists_[0]; }

  /// Collective. Writes the final lists of the batch's queries that this rank owns to `results`, from its row `first`.
  void deliver(Space const& space, Comm const& comm, QueryBatch const& batch, Lists<R> const& results,
               Index first) const;

 private:
  KnnMetric metric_;
  Kernel kernel_;
  Index k_;
  Buffer<R> scores_;
  Buffer<Index> ids_;
  Buffer<Index> labels_;
  /// This rank's, another's, and the two merged. A lone rank has only the first.
  std::array<Lists<R>, 3> lists_;
};

}  // namespace shardops::knn
