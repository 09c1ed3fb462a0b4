#pragma once

// psi in Fourier space. Along a circle the filters are a correlation, so each arc, which is all that an output row
// takes from one input row, costs one complex product a filter and frequency, however wide it is.

#include "shardops/ops/disco/plan/fft.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

/// The plain sums of the Fourier path, over arcs, filters or a prime factor of a width, have at most this many terms.
constexpr Index most_plain_terms = 256;
bool sums_stay_short(Geometry const& geometry, Index arcs);
/// The sum of the radices that have no butterfly of their own.
Index slow_radices(Index width);

/// The time that an output row saves in Fourier space on a device, in multiply-adds for each position and plane, given
/// its entries of psi and its arcs. It is 0 for a row that should be summed directly.
double fourier_saving(Geometry const& geometry, double entries, Index arcs);
/// What one such row gains on either kind of machine.
WideRows wide_row(Geometry const& geometry, BasisTraits const& traits, double entries, Index arcs);

/// The input rows that an output row's taps read, in order.
std::vector<int> rows_read_by(std::vector<Tap> const& taps);

/// The values that arc_spectra gives for one arc.
inline Index arc_spectra_size(Geometry const& geometry) {
  return geometry.in_step() * geometry.filters * spectrum_pitch(geometry.out_width);
}

/// For one output row, S [arcs, in_step, K, spectrum_pitch(W')]. With X the transform of an arc's input row, the sum of
/// S[arc, j, k, f] X[(f + j W') mod W] over arcs and j is the coefficient of exp(2 pi i f p / W') in u[k, p].
template <class R>
std::vector<Complex<R>> arc_spectra(Geometry const& geometry, std::vector<Tap> const& taps);

}  // namespace shardops::disco
