#include "shardops/ops/disco/device/window.hpp"

namespace shardops::disco {
namespace {

/// Mixes the window into K fields for each of some outputs, and adds up what the filters make of those.
template <class T>
class DeviceWeightsFirst final : public WindowKernel<T> {
 public:
  DeviceWeightsFirst(Space const& /*space*/, Problem const& problem) : WindowKernel<T>(problem, layout_of(problem)) {}

  static bool applies(Problem const& problem) { return problem.options.algorithm != DiscoAlgorithm::filters_first; }
  /// It loads a value for each tap, where filters that come first share their loads.
  static bool pays(Problem const& problem) {
    return problem.mixing_first_pays(4, 1.2, problem.geometry.height / problem.polar_ranks + problem.psi.depth);
  }
  static KernelMemory memory(Problem const& problem) {
    WindowLayout const layout = layout_of(problem);
    return WindowKernel<T>::memory_with(
        problem, layout, Workspace::bytes_for([&](Workspace& rest) { take_mixtures(rest, problem, layout); }));
  }
  std::string method() const override { return "weights_first team gemm"; }

 private:
  using R = Real<T>;

  static WindowLayout layout_of(Problem const& problem) {
    WindowLayout layout(problem, problem.pass.planes());
    layout.mixed = true;
    return layout;
  }

  /// [slabs, outputs, K, points], for as many as are mixed at a time.
  static Out<R, 4> take_mixtures(Workspace& workspace, Problem const& problem, WindowLayout const& layout) {
    Index const filters = problem.geometry.filters;
    Index const planes = layout.spare_bytes / greater<Index>(1, filters * layout.points * Index{sizeof(R)});
    Pass const most = largest_pass(layout.pass.slabs.size(), problem.geometry.group_outputs(), planes);
    return workspace.take<R>(most.slabs.size(), most.channels.size(), filters, layout.points);
  }

  void convolve(Space const& space, Pass const& pass, In<T, 2> window, Out<R, 4> y, Workspace workspace,
                Progress& progress) const override {
    Geometry const& geometry = this->problem_.geometry;
    Index const filters = geometry.filters;
    Index const channels = pass.channels.size();
    Index const points = side(window, 1);
    auto const weights = matrix_of(view_of(this->weight_, side(y, 1) * filters, geometry.group_channels()));
    auto const mixtures = take_mixtures(workspace, this->problem_, this->layout_);
    Pass const most{{0, side(mixtures, 0)}, {0, side(mixtures, 1)}};
    for_each_pass({pass.slabs, {0, side(y, 1)}}, most, [&](Pass const& some) {
      auto const weight = weights.block({some.channels.begin * filters, some.channels.end * filters}, pass.channels);
      Index const slab = some.slabs.begin - pass.slabs.begin;
      auto const x = matrix_of(window).block({slab * channels, (slab + 1) * channels});
      auto const mixed = matrix_of(reshaped(mixtures, weight.rows, points));
      this->multiply(space, some.slabs, {weight, Factor::plain, x, Factor::plain, mixed}, channels * points,
                     mixed.rows * points);
      auto const from = reshaped(mixtures, some.planes(), filters * points);
      Index const first = some.first_plane(side(y, 1)) * side(y, 2) * side(y, 3);
      auto const to = view_of(y.data() + first, some.planes(), 1, side(y, 2), side(y, 3));
      Correlate<R, R, 1>{this->taps_of({0, side(y, 2)}), from, to, true}.launch(space);
      progress.advance(some.planes() * channels * side(y, 2) / side(y, 1));
    });
  }
};

}  // namespace

Entry device_weights_first() { return Entry::of<DeviceWeightsFirst>("device_weights_first", Kernel::team); }

}  // namespace shardops::disco
