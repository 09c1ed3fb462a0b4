#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/search.hpp"
#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {
namespace {

/// One GEMM for each tile.
template <class T>
class HostTiles final : public HostSearch<T> {
  using R = Real<T>;

 public:
  static KernelMemory memory(Problem const& problem) { return HostSearch<T>::memory_with(problem, tiling_of(problem)); }

  HostTiles(Space const& /*space*/, Problem const& problem) : HostSearch<T>(problem, tiling_of(problem)) {}

 private:
  static HostTiling tiling_of(Problem const& problem) {
    Index const block = lesser(round_up(problem.batch, query_lanes), largest_block);
    Index const row = block + query_lanes + (HostSearch<T>::stages(problem) ? problem.features : 0);
    Index const rows = problem.fitting<R>(0.25, host_workers() * row, lesser<Index>(problem.rows, 240));
    return {block, rows, rows * (block + query_lanes)};
  }

  void search(QueryBlock<R>& block, Queries<T> const& /*queries*/, HostTiling const& tiling,
              Out<R, 1> scratch) const override {
    Matrix<R const> const queries = block.queries();
    // The BLAS packs the queries at each call, which tall tiles repay. With few queries memory sets the pace, and a
    // lower tile can be prefetched.
    Index const height = queries.columns > 64 ? tiling.tile_rows : lesser<Index>(tiling.tile_rows, 96);
    block.for_each_tile(height, [&](Range /*tile*/) {
      Matrix<R const> const rows = block.rows();
      Matrix<R> const products(scratch.data(), rows.rows, queries.columns, queries.columns + query_lanes);
      host_gemm<R>({rows, Factor::plain, queries, Factor::plain, products});
      block.screen(products, 0);
    });
  }
};

}  // namespace

Entry host_tiles() { return Entry::of<HostTiles>("host_tiles", Kernel::simd); }

}  // namespace shardops::knn
