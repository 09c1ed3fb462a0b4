#include "shardops/exec/gemm/panels.hpp"

#include "shardops/exec/host.hpp"
#include "shardops/ops/knn/host/search.hpp"

namespace shardops::knn {
namespace {

/// A block's queries are packed into panels once, and each panel's products are screened in the level-1 cache.
template <class T>
class HostPanels final : public HostSearch<T> {
  using R = Real<T>;

 public:
  /// With fewer queries to a block the rows would be read too often.
  static bool pays(Problem const& problem) {
    return panel_columns<R>(problem.features) >= lesser<Index>(problem.batch, 128);
  }
  static KernelMemory memory(Problem const& problem) { return HostSearch<T>::memory_with(problem, tiling_of(problem)); }

  HostPanels(Space const& /*space*/, Problem const& problem) : HostSearch<T>(problem, tiling_of(problem)) {}

 private:
  static HostTiling tiling_of(Problem const& problem) {
    Index const cached = lesser(lesser(panel_columns<R>(problem.features), largest_block), problem.batch);
    Index const block = panel_width<R> * problem.fitting<R>(0.4, host_workers() * panel_width<R> * problem.features,
                                                            ceil_div(cached, panel_width<R>));
    Index const rows = problem.features > 128 ? panel_short_rows : panel_strip_rows;
    return {block, rows, rows * panel_width<R> + block * problem.features};
  }

  void search(QueryBlock<R>& block, Queries<T> const& /*queries*/, HostTiling const& tiling,
              Out<R, 1> scratch) const override {
    Panels<R> const panels = pack_panels(block.queries(), Factor::plain, &scratch(tiling.tile_rows * panel_width<R>));
    block.for_each_tile(tiling.tile_rows, [&](Range /*tile*/) {
      Matrix<R const> const rows = block.rows();
      for_pieces(panels.columns, panel_width<R>, [&](Range queries) {
        Matrix<R> const products(scratch.data(), rows.rows, queries.size());
        Panels<R> const panel{panels.data + queries.begin * panels.depth, panels.depth, queries.size()};
        multiply_panels<R>(rows, Factor::plain, panel, products, 0);
        block.screen(products, queries.begin);
      });
    });
  }
};

}  // namespace

Entry host_panels() { return Entry::of<HostPanels>("host_panels", Kernel::simd); }

}  // namespace shardops::knn
