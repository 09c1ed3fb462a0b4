#pragma once

#include "shardops/exec/team.hpp"

namespace shardops::knn {

constexpr int team_threads = 256;
/// The scratch memory that team_sort needs.
constexpr Index sort_bytes = 16384;

/// One step of a bitonic network: orders each pair whose places differ by `mask`, of which `bit` is the top bit. All
/// pairs are put in rising order, so the places from `count` up to `padded` need not exist.
template <class View>
KOKKOS_FUNCTION void order_pairs(Team const& team, View const& items, Index count, Index padded, Index bit,
                                 Index mask) {
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, padded / 2), [&](Index pair) {
    Index const low = 2 * pair - (pair & (bit - 1));
    Index const high = low ^ mask;
    if (high >= count) return;
    auto const first = items(low);
    auto const second = items(high);
    if (!(second < first)) return;
    items(low) = second;
    items(high) = first;
  });
  team.team_barrier();
}

template <class View>
KOKKOS_FUNCTION void bitonic_sort(Team const& team, View const& items, Index count) {
  Index padded = 1;
  while (padded < count) padded *= 2;
  for (Index run = 1; run < padded; run *= 2) {
    order_pairs(team, items, count, padded, run, 2 * run - 1);
    for (Index bit = run / 2; bit > 0; bit /= 2) order_pairs(team, items, count, padded, bit, bit);
  }
}

/// Sorts the first `count` items: in `scratch` if they fit there, and else where they are. Begins and ends with a
/// barrier.
template <class Items, class Room>
KOKKOS_FUNCTION void team_sort(Team const& team, Items const& items, Index count, Room const& scratch) {
  team.team_barrier();
  if (count > side(scratch, 0)) return bitonic_sort(team, items, count);
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](Index i) { scratch(i) = items(i); });
  team.team_barrier();
  bitonic_sort(team, scratch, count);
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](Index i) { items(i) = scratch(i); });
  team.team_barrier();
}

}  // namespace shardops::knn
