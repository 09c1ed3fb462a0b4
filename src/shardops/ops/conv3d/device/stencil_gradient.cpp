// A team sums the gradient of one weight over some rows, reading x where it lies.

#include "shardops/exec/team_reduce.hpp"
#include "shardops/ops/conv3d/backward/weight_kernel.hpp"
#include "shardops/ops/conv3d/device/common.hpp"

namespace shardops::conv3d::weight_gradient {

/// `sums` is [output, term, part of the positions].
template <class T>
void sum_stencils(Space const& space, Factors<T> const& factors, Out<double, 3> sums, Out<double, 2> totals) {
  Operands<T> const samples = factors.samples;
  Subtensor<T const> const gradient = factors.gradient;
  for_each_team(
      space, "shardops::conv3d::stencil_gradient", grid(side(sums, 0), side(sums, 2), side(sums, 1)), 256, 0,
      KOKKOS_LAMBDA(Team const& team, Index output, Index part, Index term) {
        Geometry const& geometry = samples.geometry;
        Axis const* const axes = geometry.axes;
        Index const tap = term % geometry.taps(), row_of_taps = tap / axes[2].kernel;
        Index const channel = output / geometry.outputs * geometry.inputs + term / geometry.taps();
        auto const frames = static_cast<unsigned>(samples.patch.sides[0].size());
        auto const rows = static_cast<unsigned>(samples.patch.sides[1].size());
        auto const columns = static_cast<unsigned>(samples.patch.sides[2].size());
        double const sum = team_sum<double>(team, even_part(samples.patch.size(), side(sums, 2), part), [&](Index i) {
          unsigned const row = static_cast<unsigned>(i) / columns, frame = row / rows;
          Position const p = position_in(samples.patch, frame / frames, frame % frames, row % rows,
                                         static_cast<unsigned>(i) % columns);
          Position const read{p.batch, axes[0].sample(p.t, row_of_taps / axes[1].kernel),
                              axes[1].sample(p.h, row_of_taps % axes[1].kernel),
                              axes[2].sample(p.w, tap % axes[2].kernel)};
          return static_cast<Real<T>>(gradient(output, p)) * static_cast<Real<T>>(samples.samples(read)[channel]);
        });
        if (team.team_rank() == 0) sums(output, term, part) = sum;
      });
  for_each(
      space, "shardops::conv3d::add_parts", grid_of(totals), KOKKOS_LAMBDA(Index output, Index term) {
        for (Index part = 0; part < side(sums, 2); ++part) totals(output, term) += sums(output, term, part);
      });
}

template <class T>
class DeviceStencilGradient final : public WeightKernel<T> {
 public:
  /// A GEMM with so few rows, as in a depthwise layer, would not repay the im2col.
  static bool pays(Problem const& problem) { return problem.geometry.outputs <= 2; }

  static KernelMemory memory(Problem const& problem) {
    return {0, checked_product(problem.geometry.weights(), parts_for(problem) * Index{sizeof(double)})};
  }

  DeviceStencilGradient(Space const& /*space*/, Problem const& problem)
      : parts_(parts_for(problem)), piece_(piece_of_terms(problem, 2e9)) {}

  std::string method() const override { return "direct, stencil (team)"; }

  void add(Space const& space, Factors<T> const& factors, Out<double, 2> totals, Workspace workspace) const override {
    auto const sums = workspace.take<double>(side(totals, 0), side(totals, 1), parts_);
    Tiling const pieces(factors.samples.patch, piece_);
    Factors<T> piece = factors;
    for (Index i = 0; i < pieces.count(); ++i) {
      piece.samples.patch = pieces[i];
      sum_stencils<T>(space, piece, sums, totals);
    }
  }

 private:
  /// Enough teams to fill a GPU, each with enough to do.
  static Index parts_for(Problem const& problem) {
    return clamped<Index>(patch_of(problem.extent).size() / 4096, 1, ceil_div(8192, problem.geometry.weights()));
  }

  Index parts_;
  Extent piece_;
};

Entry device_stencil() { return Entry::of<DeviceStencilGradient>("device_stencil", Kernel::team); }

}  // namespace shardops::conv3d::weight_gradient
