#include "shardops/ops/disco/device/fourier.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {

bool fourier_applies(Problem const& problem) {
  Geometry const& g = problem.geometry;
  return problem.azimuth_ranks == 1 && !problem.weight_gradient && fits_scratch(g.width, problem.real_bytes()) &&
         fits_scratch(g.out_width, problem.real_bytes());
}

bool fourier_pays(Problem const& problem) {
  Geometry const& g = problem.geometry;
  double const bytes = problem.psi.wide.device.arcs * real(arc_spectra_size(g) * 2 * problem.real_bytes());
  // The direct rows are copied once more.
  return problem.psi.wide.device.saving > 80 * real(g.out_height * g.out_step()) &&
         bytes / problem.polar_ranks <= real(problem.workspace_limit());
}

template <class R>
double FourierRows<R>::held_bytes(Problem const& problem, Index rows) {
  Geometry const& g = problem.geometry;
  double bytes = problem.wide.device.arcs * real(arc_spectra_size(g) * sizeof(Complex<R>) + g.in_step() * sizeof(int)) +
                 real(problem.patch.out_rows.size() + rows) * sizeof(Range);
  for (Index const width : {g.width, g.out_width}) {
    bytes += real(fft_passes(width).size() * sizeof(FftPass) + fft_roots<R>(width).size() * sizeof(Complex<R>));
  }
  return bytes;
}

template <class R>
FourierRows<R>::FourierRows(Space const& space, Problem const& problem, PsiRows const& psi,
                            std::vector<Index> const& starts, Index rows)
    : geometry_(problem.geometry),
      // Spectra that are rounded for tensor cores spread more.
      small_share_(R{1} / (problem.options.tf32 || problem.operand == Element::bfloat16 ? 64 : 512)) {
  auto const tables = [&](Index width) {
    return Tables{static_cast<int>(width), to_device(space, "shardops::disco::passes", fft_passes(width)),
                  to_device(space, "shardops::disco::roots", fft_roots<R>(width))};
  };
  in_ = tables(geometry_.width);
  out_ = tables(geometry_.out_width);

  Range const out_rows = problem.patch.out_rows;
  auto const read = map_rows(out_rows, [&](Index t) {
    std::vector<Tap> const taps = psi.taps(t);
    std::vector<int> own = rows_read_by(taps);
    if (fourier_saving(geometry_, real(taps.size()), static_cast<Index>(own.size())) == 0) own.clear();
    return own;
  });
  std::vector<Range> terms;
  std::vector<Range> readers(rows);
  std::vector<int> window_rows;
  for (Index t = 0; t < out_rows.size(); ++t) {
    auto const first = static_cast<Index>(window_rows.size());
    for (int const h : read[t]) {
      window_rows.insert(window_rows.end(), geometry_.in_step(),
                         static_cast<int>(starts[h - psi.reach.rows.begin] / geometry_.width));
      Range& known = readers[window_rows.back()];
      known = {known.empty() ? t : known.begin, t + 1};
    }
    terms.push_back({first, static_cast<Index>(window_rows.size())});
    most_terms_ = greater(most_terms_, static_cast<int>(terms.back().size()));
  }
  terms_ = to_device(space, "shardops::disco::terms", terms);
  readers_ = to_device(space, "shardops::disco::readers", readers);
  rows_ = to_device(space, "shardops::disco::rows", window_rows);

  Index const size = arc_spectra_size(geometry_) / geometry_.in_step();
  spectra_ = Buffer<Complex<R>>("shardops::disco::spectra", rows_.size() * size);
  // The host holds a few rows at a time.
  for_each_piece({0, out_rows.size()}, 64, [&](Range some) {
    auto const spectra = map_rows(some, [&](Index t) {
      return terms[t].empty() ? std::vector<Complex<R>>() : arc_spectra<R>(geometry_, psi.taps(out_rows.begin + t));
    });
    for (Index t = some.begin; t < some.end; ++t) {
      if (terms[t].empty()) continue;
      copy_to_device(space, spectra_.data() + terms[t].begin * size, spectra[t - some.begin].data(),
                     terms[t].size() * size * Index{sizeof(Complex<R>)});
    }
  });
}

template <class R>
void FourierRows<R>::mark_narrow_rows(Space const& space, DirectRows const& direct) const {
  auto const terms = view_of(terms_);
  auto const flags = direct.flags;
  for_each(
      space, "shardops::disco::narrow_rows", grid_of(flags),
      KOKKOS_LAMBDA(Index unit, Index row) { flags(unit, row) = terms(row).empty() ? 1 : 0; });
}

template <class R>
ArcSpectra<R> FourierRows<R>::psi() const {
  return {view_of(terms_),
          view_of(rows_),
          view_of(spectra_, rows_.size(), geometry_.filters, spectrum_pitch(out_.width)),
          most_terms_,
          static_cast<int>(geometry_.in_step()),
          in_.width,
          out_.width};
}

template <class R>
void FourierRows<R>::inverse(Space const& space, Band<R> const& band, Out<R, 3> y, Index first_plane, In<R, 1> bias,
                             Activation activation) const {
  LineLane<R>::launch(space, "shardops::disco::inverse",
                      InverseTransform<R>{out_.fft(), band, y, first_plane, bias, activation}, side(band.values, 2),
                      side(band.values, 0));
}

template class FourierRows<float>;
template class FourierRows<double>;

}  // namespace shardops::disco
