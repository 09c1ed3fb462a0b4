#pragma once

#include <memory>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/knn/plan/sizes.hpp"
#include "shardops/ops/knn/shard.hpp"

namespace shardops::knn {

/// Finds the neighbours of a batch of queries among one rank's rows. A GEMM screens the rows, and those that its error
/// bound cannot rule out are scored again exactly.
template <class T>
class Search {
 public:
  virtual ~Search() = default;

  /// For at least one query. Advances `progress` by queries times rows.
  virtual void run(Space const& space, Queries<T> const& queries, Lists<Real<T>> const& lists, Progress& progress) = 0;
};

template <class T>
std::unique_ptr<Search<T>> make_host_search(Shard<T> const& shard, Sizes const& sizes);
template <class T>
std::unique_ptr<Search<T>> make_team_search(Shard<T> const& shard, Sizes const& sizes);

template <class R>
struct PoolBuffers {
  explicit PoolBuffers(Sizes const& sizes)
      : heads("shardops::knn::pools", sizes.pools),
        candidates("shardops::knn::candidates", checked_product(sizes.pools, sizes.capacity)) {}

  Buffer<Pool<R>> heads;
  Buffer<Candidate<R>> candidates;
};

}  // namespace shardops::knn
