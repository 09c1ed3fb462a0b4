#pragma once

// What the host kernels share, which is all but their GEMM. A thread takes a block of queries through the train rows.

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/knn/host/search_simd.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

/// The most queries in a block.
constexpr Index largest_block = 512;
constexpr Index most_filtered_rows = 240;

/// One task: some queries against some train rows. Both are centred and widened.
template <class R>
class QueryBlock {
 public:
  virtual ~QueryBlock() = default;

  /// [features, queries], padded with zeros to a multiple of query_lanes.
  virtual Matrix<R const> queries() const = 0;
  /// Calls `visit` for tiles of the train rows, but not for those where so many scores nearly tie that no screen helps.
  /// Unless the kernel filters, a tile's rows lie apart, and only the size of `rows` has a meaning.
  virtual void for_each_tile(Index height, FunctionRef<void(Range rows)> visit) = 0;

  // For `visit`, which settles each pair of a query and a row in one of two ways.

  virtual Matrix<R const> rows() = 0;
  /// Screens the `products` [the tile's rows, the queries from `first_query`].
  virtual void screen(Matrix<R const> const& products, Index first_query) = 0;

  /// Its queries, among those of the batch.
  virtual Range places() const = 0;
  /// For each query, the least score that a row of the tile must have.
  virtual R const* least_scores() const = 0;
  /// Takes the pairs that a filter could not rule out, in the order of their queries.
  virtual void add_hits(simd::KnnHit const* hits, Index count) = 0;
};

/// What a host kernel asks for.
struct HostTiling {
  /// The most queries in a block, a multiple of query_lanes, and the most rows in a tile.
  Index block;
  Index tile_rows;
  /// Each worker has this many reals.
  Index scratch;
  /// Whether it calls add_hits. A tile then has at most `most_filtered_rows`.
  bool filters = false;
};

template <class T>
class HostSearch : public KnnKernel<T> {
 public:
  std::string method() const override { return "gemm screen, exact rescoring (simd)"; }
  void run(Space const& space, TrainRows<T> const& train, Queries<T> const& queries, Neighbours<Real<T>> const& lists,
           Workspace workspace, Progress& progress) const final;

 protected:
  HostSearch(Problem problem, HostTiling const& tiling) : problem_(std::move(problem)), tiling_(tiling) {}

  static KernelMemory memory_with(Problem const& problem, HostTiling const& tiling);
  /// Whether tiles are copied before the GEMM, to be centred or widened.
  static bool stages(Problem const& problem) { return problem.centered() || !std::is_same_v<T, Real<T>>; }

  /// Screens every tile of the block, on the calling thread.
  virtual void search(QueryBlock<Real<T>>& block, Queries<T> const& queries, HostTiling const& tiling,
                      Out<Real<T>, 1> scratch) const = 0;

 private:
  Problem problem_;
  HostTiling tiling_;
};

}  // namespace shardops::knn
