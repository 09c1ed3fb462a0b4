#pragma once

#include "shardops/exec/views.hpp"
#include "shardops/ops/disco/plan/halo_plan.hpp"

namespace shardops::disco {

/// The input of one pass, after its exchange.
template <class T>
struct Planes {
  /// [planes, points]: the rank's own part.
  In<T, 2> own;
  /// The messages, as Place stacks them.
  In<T, 1> received;

  KOKKOS_FUNCTION Index count() const { return side(own, 0); }
  KOKKOS_FUNCTION T const& operator()(Run const& run, Index plane, Index i) const {
    return run.received ? received(run.from.index(plane, count()) + i) : own(plane, run.from.offset + i);
  }
};

template <class T>
struct Operands {
  Pass pass;
  Planes<T> x;
  /// [groups, O / groups]
  In<Real<T>, 2> bias;
  /// [slabs, O / groups, rows, columns]: all of the rank's output.
  Out<Real<T>, 4> y;
  /// With Problem::weight_gradient, the gradient of the sum of cotangent * y is added to `weight_totals`
  /// [O, C / groups * K], unless that is empty. y may then have a shape but no data, and is not made.
  In<T, 4> cotangent{};
  Out<double, 2> weight_totals{};

  bool makes_y() const { return y.data() != nullptr; }
  bool makes_weight_gradient() const { return weight_totals.size() > 0; }

  /// Where in `x` a channel of a slab is.
  Index plane(Index slab, Index channel) const {
    return (slab - pass.slabs.begin) * pass.channels.size() + channel - pass.channels.begin;
  }
};

}  // namespace shardops::disco
