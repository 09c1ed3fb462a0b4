#pragma once

#include <vector>

#include "shardops/ops/disco/plan/psi.hpp"
#include "shardops/ops/disco/plan/schedule.hpp"

namespace shardops::disco {

/// psi as the team kernel reads it: a list of taps for each output row, phase and block of filters, in that order.
/// Where only some filters of a block have a tap, the others get a 0. A NaN there reaches the same outputs either way,
/// since the weights sum over all filters.
template <class R>
struct TeamTaps {
  /// Where each list begins, and the last one ends.
  std::vector<Index> starts{0};
  /// What the first position reads in a plane of the window, or with weights first in K planes of mixtures.
  std::vector<Index> offsets;
  /// `block_filters` for each tap.
  std::vector<R> factors;
};

/// Where the arc of each of Reach::rows begins in the window, and the last one ends.
std::vector<Index> window_starts(Job const& job, Reach const& reach);

template <class R>
TeamTaps<R> team_taps(Job const& job, PsiRows const& psi, int block_filters);

}  // namespace shardops::disco
