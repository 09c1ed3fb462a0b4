#include "shardops/ops/disco/plan/fft.hpp"

#include <cmath>

#include "shardops/ops/disco/plan/grid.hpp"

namespace shardops::disco {

std::vector<FftPass> fft_passes(Index width) {
  int const length = fft_length(static_cast<int>(width));
  std::vector<FftPass> passes;
  int span = 1;
  auto const take = [&](int radix) {
    for (; length / span % radix == 0; span *= radix) {
      passes.push_back({radix, span, length / radix, static_cast<std::uint32_t>(ceil_div(Index{1} << 31, span))});
    }
  };
  // The first pass writes at a stride of its radix, which meets no bank of shared memory twice if it is odd.
  for (int const radix : {15, 5, 12, 3, 4, 2}) take(radix);
  for (int prime = 7; prime * prime <= length; prime += 2) take(prime);
  if (span < length) take(length / span);
  return passes;
}

template <class R>
std::vector<Complex<R>> fft_roots(Index width) {
  std::vector<Complex<R>> roots;
  auto const append = [&](Index power, Index order) {
    double const angle = -2 * pi * static_cast<double>(power) / static_cast<double>(order);
    roots.push_back({static_cast<R>(std::cos(angle)), static_cast<R>(std::sin(angle))});
  };
  for (Index power = 0; power < width; ++power) append(power, width);
  for (FftPass const& pass : fft_passes(width)) {
    for (Index r = 1; r < pass.radix; ++r) {
      for (Index k = 0; k < pass.span; ++k) append(r * k, pass.radix * pass.span);
    }
  }
  return roots;
}

template std::vector<Complex<float>> fft_roots(Index);
template std::vector<Complex<double>> fft_roots(Index);

}  // namespace shardops::disco
