#include "shardops/ops/disco/device/copies.hpp"

#include "shardops/exec/team.hpp"

namespace shardops::disco {

constexpr int copying_threads = 128;

template <class T>
void copy_runs(Space const& space, Run const* runs, Index run_count, Planes<T> const& planes, T* to) {
  for_each_team(
      space, "shardops::disco::copy_runs", run_count * planes.count, copying_threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index item) {
        Run const run = runs[item % run_count];
        T const* const source = planes.source(run, item / run_count);
        T* const target = to + run.to.index(item / run_count, planes.count);
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, run.count), [&](Index i) { target[i] = source[i]; });
      });
}

template <class R>
void fill_bias(Space const& space, R const* bias, Index outputs, Range planes, Index points, R* y) {
  constexpr Index tile = 4096;
  Index const tiles = ceil_div(points, tile);
  for_each_team(
      space, "shardops::disco::bias", planes.size() * tiles, copying_threads, 0,
      KOKKOS_LAMBDA(Team const& team, Index item) {
        Index const plane = planes.begin + item / tiles;
        Index const first = item % tiles * tile;
        Index const count = first + tile < points ? tile : points - first;
        R const value = bias[plane % outputs];
        R* const target = y + plane * points + first;
        Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](Index i) { target[i] = value; });
      });
}

template void copy_runs(Space const&, Run const*, Index, Planes<float> const&, float*);
template void copy_runs(Space const&, Run const*, Index, Planes<double> const&, double*);
template void copy_runs(Space const&, Run const*, Index, Planes<bfloat16> const&, bfloat16*);
template void fill_bias(Space const&, float const*, Index, Range, Index, float*);
template void fill_bias(Space const&, double const*, Index, Range, Index, double*);

}  // namespace shardops::disco
