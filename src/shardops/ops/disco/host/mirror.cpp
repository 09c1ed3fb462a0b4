#include "shardops/ops/disco/host/mirror.hpp"

#include <algorithm>
#include <cmath>

namespace shardops::disco {
namespace {

using simd::Fold;

struct Mirror {
  Index width;
  double relative;
  double absolute;

  /// On the meridian or opposite it.
  bool is_own_image(Tap const& tap) const { return tap.w == 0 || 2 * Index{tap.w} == width; }

  /// The taps with w >= 0, or none if the filter does not have this symmetry or gains nothing from it.
  std::vector<Tap> half(std::vector<Tap> const& taps, double sign) const {
    std::vector<Tap> kept;
    std::size_t pairs = 0;
    for (Tap const& tap : taps) {
      if (tap.w < 0) continue;
      auto const image = is_own_image(tap) ? &tap : find(taps, {tap.k, tap.h, -tap.w, 0});
      if (image == nullptr) return {};
      if (std::abs(tap.value - sign * image->value) > relative * std::abs(tap.value) + absolute) return {};
      // A tap that is its own image is read twice.
      kept.push_back({tap.k, tap.h, tap.w, (tap.value + sign * image->value) / (image == &tap ? 4 : 2)});
      pairs += image == &tap ? 0 : 1;
    }
    if (pairs == 0 || kept.size() + pairs != taps.size()) return {};
    return kept;
  }

  static Tap const* find(std::vector<Tap> const& taps, Tap const& place) {
    auto const tap = std::lower_bound(taps.begin(), taps.end(), place);
    return tap == taps.end() || place < *tap ? nullptr : &*tap;
  }
};

}  // namespace

std::vector<Filter> split_filters(Geometry const& geometry, std::vector<Tap> const& taps) {
  std::vector<Filter> filters(geometry.filters);
  for (Tap const& tap : taps) filters[tap.k].taps.push_back(tap);
  return filters;
}

void fold_filters(Geometry const& geometry, std::vector<Filter>& filters, double epsilon) {
  for (Filter& filter : filters) {
    double largest = 0;
    for (Tap const& tap : filter.taps) largest = std::max(largest, std::abs(tap.value));
    // The second bound is the noise that float64 geometry leaves near a filter's zeros.
    Mirror const mirror{geometry.fine_width(), 2 * epsilon, std::max(1e-12, epsilon / 64) * largest};
    for (Fold const fold : {Fold::sum, Fold::difference}) {
      if (auto half = mirror.half(filter.taps, fold == Fold::sum ? 1 : -1); !half.empty()) {
        filter = {fold, std::move(half)};
        break;
      }
    }
  }
  // An odd filter is 0 on the meridian. Such a tap only passes on a NaN, which an even filter's tap there does too.
  auto const even = std::find_if(filters.begin(), filters.end(), [](Filter const& f) { return f.fold == Fold::sum; });
  if (even == filters.end()) return;
  auto const is_spare = [&](Tap const& tap) {
    return tap.w == 0 && Mirror::find(even->taps, {even->taps[0].k, tap.h, 0, 0}) != nullptr;
  };
  for (Filter& filter : filters) {
    if (filter.fold != Fold::difference) continue;
    filter.taps.erase(std::remove_if(filter.taps.begin(), filter.taps.end(), is_spare), filter.taps.end());
  }
}

}  // namespace shardops::disco
