#include "shardops/ops/disco/device/weight_gradient.hpp"
#include "shardops/ops/disco/device/window.hpp"

namespace shardops::disco {
namespace {

/// Filters a band of output rows of every plane in the window, and multiplies the weights by that. The product does
/// not mind which of the rows are spectra.
template <class T, bool Fourier>
class DeviceFiltersFirst final : public WindowKernel<T> {
 public:
  DeviceFiltersFirst(Space const& /*space*/, Problem const& problem)
      : WindowKernel<T>(problem, {problem, false, Fourier}) {}

  static bool applies(Problem const& problem) {
    return problem.options.algorithm != DiscoAlgorithm::weights_first && (!Fourier || fourier_applies(problem));
  }
  static bool pays(Problem const& problem) { return !Fourier || fourier_pays(problem); }
  static KernelMemory memory(Problem const& problem) {
    return WindowKernel<T>::memory_with(problem, {problem, false, Fourier});
  }

 private:
  using R = Real<T>;

  void convolve(Space const& space, Pass const& pass, In<T, 2> window, In<R, 2> bias, Operands<T> const& operands,
                Temporaries<T> const& temporaries, Progress& progress) const override {
    Out<R, 4> const y = operands.y;
    Geometry const& geometry = this->problem_.geometry;
    WindowLayout const& layout = this->layout_;
    Index const filters = geometry.filters;
    Index const outputs = side(y, 1);
    auto const weight = matrix_of(view_of(this->weight_.data(), outputs, geometry.group_channels() * filters))
                            .block({0, outputs}, {pass.channels.begin * filters, pass.channels.end * filters});
    Out<Complex<R>, 3> spectra;
    DirectRows direct;
    if constexpr (Fourier) {
      spectra = reshaped(temporaries.spectra, pass.planes(), layout.rows, spectrum_pitch(geometry.width));
      direct = {reshaped(temporaries.direct, pass.slabs.size(), side(y, 2)), static_cast<int>(pass.channels.size())};
      this->fourier_.template forward<T>(space, window, spectra, direct);
    }
    for_each_piece({0, side(y, 2)}, layout.band, [&](Range rows) {
      Band<T> const u{reshaped(temporaries.u, pass.planes(), filters, rows.size(), layout.pitch), rows.begin, direct};
      filter(space, window, spectra, u);
      Index const points = rows.size() * layout.pitch;
      auto const filtered = matrix_of(reshaped(u.values, weight.columns, points));
      if constexpr (Fourier) {
        Band<R> const sums{reshaped(temporaries.sums, pass.slabs.size() * outputs, 1, rows.size(), layout.pitch),
                           rows.begin,
                           {direct.flags, static_cast<int>(outputs)}};
        this->multiply(space, pass.slabs,
                       {weight, Factor::plain, filtered, Factor::plain, {sums.values.data(), outputs, points}},
                       filtered.rows * points, outputs * points);
        this->fourier_.inverse(space, sums, reshaped(y, side(y, 0) * outputs, side(y, 2), side(y, 3)),
                               pass.slabs.begin * outputs, reshaped(bias, bias.size()), this->activation_after(pass));
      } else if (operands.makes_y()) {
        Matrix<R> const result(&y.data()[(pass.slabs.begin * outputs * side(y, 2) + rows.begin) * side(y, 3)], outputs,
                               points, side(y, 2) * side(y, 3));
        this->multiply(space, pass.slabs, {weight, Factor::plain, filtered, Factor::plain, result, 1, 1},
                       filtered.rows * points, outputs * result.stride, bias, this->activation_after(pass));
      }
      if (operands.makes_weight_gradient()) {
        add_weight_gradient<T>(space, this->problem_, pass, rows,
                               reshaped(u.values, pass.slabs.size(), weight.columns, rows.size(), layout.pitch),
                               operands, temporaries.dots);
      }
      progress.advance(pass.planes() * rows.size());
    });
  }

  void filter(Space const& space, In<T, 2> window, [[maybe_unused]] In<Complex<R>, 3> spectra, Band<T> const& u) const {
    TapLists<R> const taps = this->taps_of(u.first_row);
    int const block = this->layout_.block_filters;
    if (block == 1) Correlate<T, T, 1>{taps, window, u, false}.launch(space);
    if (block == 4) Correlate<T, T, 4>{taps, window, u, false}.launch(space);
    if (block == 9) Correlate<T, T, 9>{taps, window, u, false}.launch(space);
    if constexpr (Fourier) {
      if (block == 9) return MultiplySpectra<R, T, 9>{this->fourier_.psi(), spectra, u}.launch(space);
      MultiplySpectra<R, T, 4>{this->fourier_.psi(), spectra, u}.launch(space);
    }
  }
};

template <class T>
using DirectFiltersFirst = DeviceFiltersFirst<T, false>;
template <class T>
using FourierFiltersFirst = DeviceFiltersFirst<T, true>;

}  // namespace

Entry device_filters_first() { return Entry::of<DirectFiltersFirst>("device_filters_first", Kernel::team); }
Entry device_fourier_filters_first() {
  return Entry::of<FourierFiltersFirst>("device_fourier_filters_first", Kernel::team);
}

}  // namespace shardops::disco
