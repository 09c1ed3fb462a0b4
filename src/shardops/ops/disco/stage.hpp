#pragma once

// What the host and the team form of the arithmetic are given.

#include <vector>

#include "shardops/ops/disco/plan/psi.hpp"
#include "shardops/ops/disco/plan/schedule.hpp"

namespace shardops::disco {

/// In host memory, for building a plan.
template <class T>
struct Ingredients {
  Job const& job;
  PsiRows const& psi;
  std::vector<std::vector<Run>> const& arcs;
  /// [groups, O / groups, C / groups, K], or with weights first [groups, O / groups, K, C / groups].
  std::vector<T> const& weight;
  /// [O]
  std::vector<Real<T>> const& bias;
};

/// The planes of one pass, after its exchange.
template <class T>
struct Planes {
  T const* x;
  T const* received;
  Index count;

  SHARDOPS_HOST_DEVICE T const* source(Run const& run, Index plane) const {
    return (run.received ? received : x) + run.from.index(plane, count);
  }
};

}  // namespace shardops::disco
