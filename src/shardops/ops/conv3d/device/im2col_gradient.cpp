// The weight's gradient as products of y's gradient with a piece of x that is unfolded into columns. The positions go
// in runs, which are a batch of products, and whose sums are then added in float64.

#include "shardops/ops/conv3d/backward/weight_kernel.hpp"
#include "shardops/ops/conv3d/device/im2col.hpp"

namespace shardops::conv3d::weight_gradient {

constexpr Index positions_per_run = 768;

template <class T>
struct UnfoldedViews {
  UnfoldedViews(Problem const& problem, Extent const& piece, Workspace& workspace) {
    Geometry const& g = problem.geometry;
    columns = workspace.take<T>(g.groups * g.inputs, g.taps(), piece[0], piece[1], piece[2], piece[3]);
    gradient = workspace.take<T>(g.groups * g.outputs, 1, piece[0], piece[1], piece[2], piece[3]);
    sums = workspace.take<Real<T>>(ceil_div(patch_of(piece).size(), positions_per_run), g.groups * g.outputs,
                                   g.inputs * g.taps());
  }

  Out<T, 6> columns;
  Out<T, 6> gradient;
  /// [run, output, term]
  Out<Real<T>, 3> sums;
};

template <class R>
void add_runs(Space const& space, In<R, 3> sums, Out<double, 2> totals) {
  for_each(
      space, "shardops::conv3d::add_runs", grid_of(totals), KOKKOS_LAMBDA(Index output, Index term) {
        double total = totals(output, term);
        for (Index run = 0; run < side(sums, 0); ++run) total += sums(run, output, term);
        totals(output, term) = total;
      });
}

template <class T>
class DeviceIm2colGradient final : public WeightKernel<T> {
  using Views = UnfoldedViews<T>;

 public:
  static KernelMemory memory(Problem const& problem) {
    return {0, workspace_for<Views>(problem, largest_piece<Views>(problem))};
  }

  DeviceIm2colGradient(Space const& /*space*/, Problem const& problem)
      : problem_(problem), piece_(largest_piece<Views>(problem)) {}

  std::string method() const override { return "direct, blocked GEMM (team)"; }

  void add(Space const& space, Factors<T> const& factors, Out<double, 2> totals, Workspace workspace) const override {
    Tiling const pieces(factors.samples.patch, piece_);
    Factors<T> piece = factors;
    for (Index i = 0; i < pieces.count(); ++i) {
      piece.samples.patch = pieces[i];
      Workspace room = workspace;
      Views const views(problem_, pieces[i].extent(), room);
      im2col(space, piece.samples, views.columns);
      im2col(space, as_input(piece), views.gradient);
      Index const positions = pieces[i].size(), whole_runs = positions / positions_per_run;
      multiply(space, views, positions, {0, whole_runs}, positions_per_run);
      multiply(space, views, positions, {whole_runs, side(views.sums, 0)}, positions % positions_per_run);
      add_runs<Real<T>>(space, views.sums, totals);
    }
  }

 private:
  /// One call takes all runs or all groups, whichever are more.
  void multiply(Space const& space, Views const& views, Index positions, Range runs, Index length) const {
    Geometry const& geometry = problem_.geometry;
    Index const outputs = geometry.outputs, terms = side(views.sums, 2);
    Batch const along_groups{geometry.groups, outputs * positions, terms * positions, outputs * terms};
    Batch const along_runs{runs.size(), positions_per_run, positions_per_run, geometry.weights()};
    auto const& [calls, batch] =
        runs.size() < geometry.groups ? std::pair(along_runs, along_groups) : std::pair(along_groups, along_runs);
    Index const first = runs.begin * positions_per_run;
    for (Index i = 0; i < calls.count; ++i) {
      multiply_columns<T>(space,
                          {{views.gradient.data() + first + i * calls.a_stride, outputs, length, positions},
                           Factor::plain,
                           {views.columns.data() + first + i * calls.b_stride, terms, length, positions},
                           Factor::transposed,
                           {views.sums.data() + runs.begin * geometry.weights() + i * calls.c_stride, outputs, terms}},
                          batch, problem_.options.tf32);
    }
  }

  Problem problem_;
  Extent piece_;
};

Entry device_im2col() { return Entry::of<DeviceIm2colGradient>("device_im2col", Kernel::team); }

}  // namespace shardops::conv3d::weight_gradient
