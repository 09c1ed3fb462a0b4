#pragma once

#include "shardops/ops/disco/carry.hpp"
#include "shardops/ops/disco/device/teams.hpp"
#include "shardops/ops/disco/operands.hpp"

namespace shardops::disco {

/// Copies each of `runs`, in these planes of x, to its place in a stack of as many.
template <class T>
void copy_runs(Space const& space, In<Run, 1> runs, Planes<T> const& x, Range planes, Out<T, 1> to) {
  for_each_team(
      space, "shardops::disco::copy_runs", grid(planes.size(), runs.size()), team_threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index plane, Index number) {
        Run const run = runs(number);
        Index const first = run.to.index(plane, planes.size());
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, run.count),
                             [&](Index i) { to(first + i) = x(run, planes.begin + plane, i); });
      });
}

/// The opposite: each run goes from its place in `stack` to where it was copied from in `origin`, or is added there.
template <class R>
void return_runs(Space const& space, In<Run, 1> runs, In<R, 1> stack, Index planes, Out<R, 1> origin, bool adds) {
  for_each_team(
      space, "shardops::disco::return_runs", grid(planes, runs.size()), team_threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index plane, Index number) {
        Run const run = runs(number);
        R const* const from = &stack(run.to.index(plane, planes));
        R* const to = &origin(run.from.index(plane, planes));
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, run.count),
                             [&](Index i) { to[i] = adds ? to[i] + from[i] : from[i]; });
      });
}

/// Sets these slabs of y [slabs, O / groups, points] to the bias [groups, O / groups].
template <class R>
void fill_bias(Space const& space, In<R, 2> bias, Range slabs, Out<R, 3> y) {
  constexpr Index tile_points = 4096;
  for_each_team(
      space, "shardops::disco::bias", grid(slabs.size(), side(y, 1), ceil_div(side(y, 2), tile_points)), team_threads,
      0, KOKKOS_LAMBDA(Team const& team, Index slab, Index o, Index tile) {
        R const value = bias((slabs.begin + slab) % side(bias, 0), o);
        Index const end = lesser((tile + 1) * tile_points, side(y, 2));
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, tile * tile_points, end),
                             [&](Index point) { y(slabs.begin + slab, o, point) = value; });
      });
}

/// Carries a slab of y into its totals, and after the last channels brings those back, activated.
template <class R>
void carry_slab(Space const& space, Out<R, 1> y, Out<R, 1> totals, bool first, bool last, Activation activation) {
  for_each(
      space, "shardops::disco::carry", grid_of(y), KOKKOS_LAMBDA(Index i) {
        if (first) totals(i) = 0;
        carry(totals(i), y(i));
        if (last) y(i) = activated(activation, totals(i));
      });
}

/// For values that no kernel of ours has the last word on.
template <class R>
void activate_planes(Space const& space, Activation activation, Strided<R, 3> y) {
  if (activation == Activation::none) return;
  constexpr Index tile_points = 4096;
  for_each_team(
      space, "shardops::disco::activation", grid(side(y, 0), side(y, 1), ceil_div(side(y, 2), tile_points)),
      team_threads, 0, KOKKOS_LAMBDA(Team const& team, Index slab, Index o, Index tile) {
        Index const end = lesser((tile + 1) * tile_points, side(y, 2));
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, tile * tile_points, end),
                             [&](Index point) { y(slab, o, point) = activated(activation, y(slab, o, point)); });
      });
}

/// Keeps weight [O, C / groups, K] as it is, or `transposed` to [O, K, C / groups].
template <class T, class Kept>
void copy_weights(Space const& space, In<T, 3> weight, Buffer<Kept> const& kept, bool transposed) {
  auto const to = view_of(kept, side(weight, 0), side(weight, transposed ? 2 : 1), side(weight, transposed ? 1 : 2));
  for_each(
      space, "shardops::disco::weights", grid_of(weight), KOKKOS_LAMBDA(Index o, Index c, Index k) {
        (transposed ? to(o, k, c) : to(o, c, k)) = static_cast<Kept>(weight(o, c, k));
      });
}

}  // namespace shardops::disco
