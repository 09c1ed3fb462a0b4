#include "shardops/ops/disco/device/window.hpp"

namespace shardops::disco {
namespace {

/// Mixes the window into K fields for each of some outputs, and adds up what the filters make of those.
template <class T, bool Fourier>
class DeviceWeightsFirst final : public WindowKernel<T> {
 public:
  DeviceWeightsFirst(Space const& /*space*/, Problem const& problem)
      : WindowKernel<T>(problem, {problem, true, Fourier}) {}

  static bool applies(Problem const& problem) {
    return problem.options.algorithm != DiscoAlgorithm::filters_first && !problem.weight_gradient &&
           (!Fourier || fourier_applies(problem));
  }
  /// It loads a value for each tap or arc, where filters that come first share their loads.
  static bool pays(Problem const& problem) {
    Geometry const& g = problem.geometry;
    Index const rows = g.height / problem.polar_ranks + problem.psi.depth;
    if (!Fourier) return problem.mixing_first_pays(4, 1.2, rows);
    if (!fourier_pays(problem)) return false;
    // It writes and transforms K fields on the input grid, where the other order writes K on the output grid.
    double const products = problem.psi.wide.device.arcs * real(g.fine_width());
    double const per_tap = real(g.filters) / (problem.psi.entries * real(g.period()));
    return problem.options.algorithm == DiscoAlgorithm::weights_first ||
           problem.mixing_first_pays(per_tap * (8 * products + 160 * real(g.height * g.width)),
                                     per_tap * (3 * products + 60 * real(g.out_height * g.out_width)), rows);
  }
  static KernelMemory memory(Problem const& problem) {
    return WindowKernel<T>::memory_with(problem, {problem, true, Fourier});
  }

 private:
  using R = Real<T>;

  void convolve(Space const& space, Pass const& pass, In<T, 2> window, In<R, 2> bias, Operands<T> const& operands,
                Temporaries<T> const& temporaries, Progress& progress) const override {
    Out<R, 4> const y = operands.y;
    Geometry const& geometry = this->problem_.geometry;
    Index const filters = geometry.filters;
    Index const channels = pass.channels.size();
    Index const points = side(window, 1);
    auto const weights = matrix_of(view_of(this->weight_, side(y, 1) * filters, geometry.group_channels()));
    for_each_pass({pass.slabs, {0, side(y, 1)}}, this->layout_.filtered, [&](Pass const& some) {
      auto const weight = weights.block({some.channels.begin * filters, some.channels.end * filters}, pass.channels);
      Index const slab = some.slabs.begin - pass.slabs.begin;
      auto const x = matrix_of(window).block({slab * channels, (slab + 1) * channels});
      auto const mixed = matrix_of(reshaped(temporaries.mixtures, weight.rows, points));
      this->multiply(space, some.slabs, {weight, Factor::plain, x, Factor::plain, mixed}, channels * points,
                     mixed.rows * points);
      filter(space, some, bias, y, temporaries, this->activation_after(pass));
      progress.advance(some.planes() * channels * side(y, 2) / side(y, 1));
    });
  }

  void filter(Space const& space, Pass const& outputs, [[maybe_unused]] In<R, 2> bias, Out<R, 4> y,
              Temporaries<T> const& temporaries, Activation activation) const {
    Geometry const& geometry = this->problem_.geometry;
    WindowLayout const& layout = this->layout_;
    Index const planes = outputs.planes();
    Index const first = outputs.first_plane(side(y, 1));
    auto const from = reshaped(temporaries.mixtures, planes, geometry.filters * layout.points);
    if constexpr (Fourier) {
      Index const fields = planes * geometry.filters;
      auto const spectra = reshaped(temporaries.spectra, fields, layout.rows, spectrum_pitch(geometry.width));
      auto const flags = reshaped(temporaries.direct, planes, side(y, 2));
      this->fourier_.template forward<R>(space, reshaped(from, fields, layout.points), spectra,
                                         {flags, static_cast<int>(geometry.filters)});
      Band<R> const sums{reshaped(temporaries.sums, planes, 1, side(y, 2), layout.pitch), 0, {flags, 1}};
      Correlate<R, R, 1>{this->taps_of(0), from, sums, false}.launch(space);
      MultiplyMixedSpectra<R>{this->fourier_.psi(), spectra, sums}.launch(space);
      this->fourier_.inverse(space, sums, reshaped(y, side(y, 0) * side(y, 1), side(y, 2), side(y, 3)), first,
                             reshaped(bias, bias.size()), activation);
    } else {
      auto const to = view_of(y.data() + first * side(y, 2) * side(y, 3), planes, 1, side(y, 2), side(y, 3));
      Correlate<R, R, 1>{this->taps_of(0), from, {to, 0, {}}, true, activation}.launch(space);
    }
  }
};

template <class T>
using DirectWeightsFirst = DeviceWeightsFirst<T, false>;
template <class T>
using FourierWeightsFirst = DeviceWeightsFirst<T, true>;

}  // namespace

Entry device_weights_first() { return Entry::of<DirectWeightsFirst>("device_weights_first", Kernel::team); }
Entry device_fourier_weights_first() {
  return Entry::of<FourierWeightsFirst>("device_fourier_weights_first", Kernel::team);
}

}  // namespace shardops::disco
