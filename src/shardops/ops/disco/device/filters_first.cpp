#include "shardops/ops/disco/device/window.hpp"

namespace shardops::disco {
namespace {

/// Filters a band of output rows of every plane in the window, and multiplies the weights by that.
template <class T>
class DeviceFiltersFirst final : public WindowKernel<T> {
 public:
  DeviceFiltersFirst(Space const& /*space*/, Problem const& problem) : WindowKernel<T>(problem, layout_of(problem)) {}

  static bool applies(Problem const& problem) { return problem.options.algorithm != DiscoAlgorithm::weights_first; }
  static KernelMemory memory(Problem const& problem) {
    WindowLayout const layout = layout_of(problem);
    return WindowKernel<T>::memory_with(
        problem, layout, Workspace::bytes_for([&](Workspace& workspace) { take_band(workspace, problem, layout); }));
  }
  std::string method() const override { return "filters_first team gemm"; }

 private:
  static Index row_bytes(Problem const& problem) {
    return greater<Index>(1, problem.geometry.filters * problem.patch.out_columns.size() * Index{sizeof(T)});
  }

  static WindowLayout layout_of(Problem const& problem) {
    WindowLayout layout(problem, problem.workspace_limit() / 2 / row_bytes(problem));
    Index const filters = problem.geometry.filters;
    if (filters == 1 || 3 * problem.psi.traits.cover < real(filters) + 2) return layout;
    // A block costs its multiply-adds, and about two more for its load.
    layout.block_filters = ceil_div(filters, 9) * 11 < ceil_div(filters, 4) * 6 ? 9 : 4;
    return layout;
  }

  static Out<T, 4> take_band(Workspace& workspace, Problem const& problem, WindowLayout const& layout) {
    Index const planes = layout.pass.planes();
    Index const rows = even_piece(problem.patch.out_rows.size(), layout.spare_bytes / planes / row_bytes(problem));
    return workspace.take<T>(planes, problem.geometry.filters, rows, problem.patch.out_columns.size());
  }

  void convolve(Space const& space, Pass const& pass, In<T, 2> window, Out<Real<T>, 4> y, Workspace workspace,
                Progress& progress) const override {
    Geometry const& geometry = this->problem_.geometry;
    Index const filters = geometry.filters;
    Index const width = side(y, 3);
    auto const weight = matrix_of(view_of(this->weight_, side(y, 1), geometry.group_channels() * filters))
                            .block({0, side(y, 1)}, {pass.channels.begin * filters, pass.channels.end * filters});
    auto const planes = matrix_of(reshaped(y, side(y, 0) * side(y, 1), side(y, 2) * width));
    Range const slab{pass.slabs.begin * side(y, 1), (pass.slabs.begin + 1) * side(y, 1)};
    auto const band = take_band(workspace, this->problem_, this->layout_);
    for_each_piece({0, side(y, 2)}, side(band, 2), [&](Range rows) {
      auto const u = reshaped(band, pass.planes(), filters, rows.size(), width);
      int const block = this->layout_.block_filters;
      if (block == 1) Correlate<T, T, 1>{this->taps_of(rows), window, u, false}.launch(space);
      if (block == 4) Correlate<T, T, 4>{this->taps_of(rows), window, u, false}.launch(space);
      if (block == 9) Correlate<T, T, 9>{this->taps_of(rows), window, u, false}.launch(space);
      auto const filtered = matrix_of(reshaped(u, weight.columns, rows.size() * width));
      auto const result = planes.block(slab, {rows.begin * width, rows.end * width});
      this->multiply(space, pass.slabs, {weight, Factor::plain, filtered, Factor::plain, result, 1, 1},
                     filtered.rows * filtered.columns, slab.size() * planes.columns);
      progress.advance(pass.planes() * rows.size());
    });
  }
};

}  // namespace

Entry device_filters_first() { return Entry::of<DeviceFiltersFirst>("device_filters_first", Kernel::team); }

}  // namespace shardops::disco
