#include <algorithm>
#include <limits>

#include "shardops/ops/disco/host/mirror.hpp"
#include "shardops/ops/disco/host/spectral_block.hpp"
#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {
namespace {

std::vector<simd::FilterParts> parts_of(std::vector<Filter> const& filters) {
  std::vector<simd::FilterParts> all;
  auto const append = [&](bool imaginary, bool accumulate, auto const& has_part) {
    std::vector<int> some;
    for (int k = 0; k < static_cast<int>(filters.size()); ++k) {
      if (has_part(filters[k].fold)) some.push_back(k);
    }
    auto const count = static_cast<Index>(some.size());
    for_each_piece({0, count}, even_piece(count, simd::spectrum_tile), [&](Range piece) {
      all.push_back({static_cast<int>(piece.size()), imaginary, accumulate, {}});
      std::copy(some.begin() + piece.begin, some.begin() + piece.end, all.back().filters);
    });
  };
  append(false, false, [](simd::Fold fold) { return fold != simd::Fold::difference; });
  append(true, false, [](simd::Fold fold) { return fold == simd::Fold::difference; });
  append(true, true, [](simd::Fold fold) { return fold == simd::Fold::none; });
  return all;
}

}  // namespace

template <class R>
RowFilters<R> row_spectra(Geometry const& geometry, std::vector<Tap> const& taps) {
  std::vector<Filter> filters = split_filters(geometry, taps);
  fold_filters(geometry, filters, std::numeric_limits<R>::epsilon());
  RowFilters<R> row{rows_read_by(taps), {}, nullptr, parts_of(filters)};
  std::vector<Complex<R>> const spectra = arc_spectra<R>(geometry, taps);
  Index const pitch = spectrum_pitch(geometry.out_width), frequencies = geometry.out_width / 2 + 1;
  Index const terms = static_cast<Index>(spectra.size()) / pitch / geometry.filters;
  for (simd::FilterParts const& parts : row.parts) row.per_frequency += terms * parts.count;
  row.factors.reserve(frequencies * row.per_frequency);
  for (Index f = 0; f < frequencies; ++f) {
    for (simd::FilterParts const& parts : row.parts) {
      for (Index i = 0; i < terms * parts.count; ++i) {
        Complex<R> const value =
            spectra[(i / parts.count * geometry.filters + parts.filters[i % parts.count]) * pitch + f];
        row.factors.push_back(parts.imaginary ? value.im : value.re);
      }
    }
  }
  return row;
}

template RowFilters<float> row_spectra(Geometry const&, std::vector<Tap> const&);
template RowFilters<double> row_spectra(Geometry const&, std::vector<Tap> const&);

}  // namespace shardops::disco
