#pragma once

#include "shardops/exec/space.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

/// Copies each of `runs`, in every plane.
template <class T>
void copy_runs(Space const& space, Run const* runs, Index run_count, Planes<T> const& planes, T* to);

/// Sets `planes` of y, which have `points` each, to the bias of their channel.
template <class R>
void fill_bias(Space const& space, R const* bias, Index outputs, Range planes, Index points, R* y);

}  // namespace shardops::disco
