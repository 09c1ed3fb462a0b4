#pragma once

#include <vector>

#include "shardops/ops/disco/host/lines_simd.hpp"
#include "shardops/ops/disco/plan/psi.hpp"

namespace shardops::disco {

/// One filter of one output row. If it is folded, each tap has w >= 0 and stands for itself and for the tap at -w,
/// whose value is the same (`sum`) or the opposite (`difference`). That halves the multiplications.
struct Filter {
  simd::Fold fold = simd::Fold::none;
  std::vector<Tap> taps;
};

/// The K filters of a row's sorted taps, none of them folded.
std::vector<Filter> split_filters(Geometry const& geometry, std::vector<Tap> const& taps);

/// Folds those that are even or odd in longitude, but for rounding errors in a type with this `epsilon`.
void fold_filters(Geometry const& geometry, std::vector<Filter>& filters, double epsilon);

}  // namespace shardops::disco
