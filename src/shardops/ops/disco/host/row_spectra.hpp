#pragma once

// psi's spectra for one output row, as simd::SpectrumSums reads them. An even filter's are real and an odd one's
// imaginary, which halves their size and their multiplications.

#include <vector>

#include "shardops/ops/disco/host/fourier_simd.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

template <class R>
struct RowSpectra {
  std::vector<simd::FilterParts> parts;
  std::vector<R> factors;
  /// How many of those a frequency has.
  Index per_frequency = 0;
};

template <class R>
RowSpectra<R> row_spectra(Geometry const& geometry, std::vector<Tap> const& taps);

}  // namespace shardops::disco
