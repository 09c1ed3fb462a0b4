#include "shardops/ops/disco/plan/spectra.hpp"

#include <algorithm>
#include "shardops/ops/disco/plan/lanes.hpp"

namespace shardops::disco {
Index slow_radices(Index width) {
  Index sum = 0;
  for (FftPass const& pass : fft_passes(width)) sum += 60 % pass.radix == 0 ? 0 : pass.radix;
  return sum;
}

bool sums_stay_short(Geometry const& geometry, Index arcs) {
  return std::max({arcs * geometry.in_step(), geometry.filters, slow_radices(geometry.fine_width())}) <=
         most_plain_terms;
}

double fourier_saving(Geometry const& geometry, double entries, Index arcs) {
  Geometry const& g = geometry;
  Index const slow = slow_radices(g.fine_width());
  if (!sums_stay_short(g, arcs)) return 0;
  // Where the weights come first, a value that is loaded serves one filter, and K lines are transformed for a plane.
  bool const mixed = 3 * g.outputs < g.channels;
  double const planes = real(mixed ? g.outputs : g.channels);
  double const direct = entries * (mixed ? 8 : 2);
  // Few planes wait for the spectra of psi to be read.
  double const product = std::max(mixed ? 12.0 : 3.0, 40 / (planes * real(greater<Index>(g.batch, 1))));
  double const products = real(arcs * g.filters * g.in_step() * g.out_step());
  double const points_in = real(g.in_step() * g.height * (mixed ? g.filters : 1)) / real(g.out_height);
  double const points_out = real(g.out_step() * g.outputs) / planes;
  return std::max(0.0, direct - product * products - real(30 + 2 * slow) * (2 * points_in + points_out));
}

WideRows wide_row(Geometry const& geometry, BasisTraits const& traits, double entries, Index arcs) {
  auto const gain = [&](double saving) { return FourierGain{saving, saving > 0 ? real(arcs) : 0}; };
  return {gain(fourier_saving(geometry, entries, arcs)), gain(host_fourier_saving(geometry, traits, entries, arcs))};
}

std::vector<int> rows_read_by(std::vector<Tap> const& taps) {
  std::vector<int> rows;
  for (Tap const& tap : taps) {
    if (rows.empty() || rows.back() != tap.h) rows.push_back(tap.h);
  }
  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

template <class R>
std::vector<Complex<R>> arc_spectra(Geometry const& geometry, std::vector<Tap> const& taps) {
  auto const width = static_cast<int>(geometry.fine_width());
  auto const passes = fft_passes(width);
  auto const roots = fft_roots<double>(width);
  Fft<double> const fft{width, static_cast<int>(passes.size()), passes.data(), roots.data()};
  std::vector<int> const rows = rows_read_by(taps);
  std::vector<Complex<R>> spectra(rows.size() * arc_spectra_size(geometry));
  std::vector<double> line(width);
  std::vector<Complex<double>> data(fft.length());
  std::vector<Complex<double>> spare(fft.length());
  for (auto tap = taps.begin(); tap != taps.end();) {
    Tap const first = *tap;
    std::fill(line.begin(), line.end(), 0);
    // A correlation is a convolution with the mirrored filter.
    for (; tap != taps.end() && tap->k == first.k && tap->h == first.h; ++tap) {
      line[floor_mod(geometry.transpose ? tap->w : -tap->w, width)] = tap->value / width;
    }
    for (int j = 0; j < fft.length(); ++j) data[j] = fft.packed(line.data(), j);
    for (FftPass const& pass : passes) {
      fft.run(pass, data.data(), spare.data(), 0, 1);
      data.swap(spare);
    }
    Index const arc = std::lower_bound(rows.begin(), rows.end(), first.h) - rows.begin();
    for (Index alias = 0; alias < geometry.in_step(); ++alias) {
      Index const place = (arc * geometry.in_step() + alias) * geometry.filters + first.k;
      for (Index f = 0; 2 * f <= geometry.out_width; ++f) {
        auto const fine = static_cast<int>(f + alias * geometry.out_width);
        auto const [re, im] = fft.frequency(data.data(), lesser(fine, width - fine));
        spectra[place * spectrum_pitch(geometry.out_width) + f] = {static_cast<R>(re),
                                                                   static_cast<R>(2 * fine > width ? -im : im)};
      }
    }
  }
  return spectra;
}

template std::vector<Complex<float>> arc_spectra(Geometry const&, std::vector<Tap> const&);
template std::vector<Complex<double>> arc_spectra(Geometry const&, std::vector<Tap> const&);

}  // namespace shardops::disco
