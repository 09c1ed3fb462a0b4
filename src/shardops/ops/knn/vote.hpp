#pragma once

#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/knn/ballot.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"

namespace shardops::knn {

/// Holds the votes of `vote_k` on one rank.
class Vote {
 public:
  Vote(Job const& job, Sizes const& sizes);

  /// Returns each vote's top-1 hits, and then each vote's top-5 hits; zeros without true labels.
  template <class R>
  std::vector<Index> run(Space const& space, Election<R> const& election) const;

 private:
  Kernel kernel_;
  Index boxes_;
  Index most_voters_;
  Buffer<Index> voters_;
  Buffer<Index> hits_;
  Buffer<Ballot> ballots_;
};

}  // namespace shardops::knn
