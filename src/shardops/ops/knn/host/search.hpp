#pragma once

// What the host kernels share, which is all but their GEMM. A thread takes a block of queries through the train rows.

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/knn/kernel.hpp"

namespace shardops::knn {

/// The most queries in a block.
constexpr Index largest_block = 512;

/// One task: some queries against some train rows. Both are centred and widened.
template <class R>
class QueryBlock {
 public:
  virtual ~QueryBlock() = default;

  /// [features, queries], padded with zeros to a multiple of query_lanes.
  virtual Matrix<R const> queries() const = 0;
  /// Calls `multiply` with each tile of up to `height` train rows.
  virtual void for_each_tile(Index height, FunctionRef<void(Matrix<R const> rows)> multiply) = 0;
  /// From within `multiply`: screens the `products` [the tile's rows, the queries from `first_query`].
  virtual void screen(Matrix<R const> const& products, Index first_query) = 0;

  /// For a kernel that rounds. These are no less than the lengths of a query, of the padding too, and of a row of the
  /// tile. A row that cannot be a neighbour has NaN.
  virtual R query_length(Index query) const = 0;
  virtual R row_length(Index row) const = 0;
  /// From now on a product may be off by a further `share` of those two lengths' product.
  virtual void widen_bounds(double share) = 0;
  /// How many candidates had to be scored exactly, as their bounds did not separate them.
  virtual Index rescored() const = 0;
};

/// What a host kernel asks for.
struct HostTiling {
  /// The most queries in a block, a multiple of query_lanes, and the most rows in a tile.
  Index block;
  Index tile_rows;
  /// Each worker has this many reals.
  Index scratch;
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
  virtual void search(QueryBlock<Real<T>>& block, HostTiling const& tiling, Out<Real<T>, 1> scratch) const = 0;

 private:
  Problem problem_;
  HostTiling tiling_;
};

}  // namespace shardops::knn
