#pragma once

#include "shardops/exec/team.hpp"

namespace shardops::knn {

constexpr int team_threads = 256;
/// The scratch memory that team_sort needs.
constexpr Index sort_bytes = 16384;

/// One step of a bitonic network: orders each pair whose places differ by `mask`, of which `bit` is the top bit. All
/// pairs are put in rising order, so the places from `count` up to `padded` need not exist.
template <class Item>
KOKKOS_FUNCTION void order_pairs(Team const& team, Item* items, Index count, Index padded, Index bit, Index mask) {
  Kokkos::parallel_for(Kokkos::TeamThreadRange(team, padded / 2), [&](Index pair) {
    Index const low = 2 * pair - (pair & (bit - 1));
    Index const high = low ^ mask;
    if (high >= count) return;
    Item const first = items[low];
    Item const second = items[high];
    if (!(second < first)) return;
    items[low] = second;
    items[high] = first;
  });
  team.team_barrier();
}

template <class Item>
KOKKOS_FUNCTION void team_copy(Team const& team, Item* to, Item const* from, Index count) {
  if (to != from) Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), [&](Index i) { to[i] = from[i]; });
  team.team_barrier();
}

/// Sorts in `scratch` if the items fit there, and else where they are. Begins and ends with a barrier.
template <class Item>
KOKKOS_FUNCTION void team_sort(Team const& team, Item* items, Index count, Scratch<Item> const& scratch) {
  Item* const work = count <= static_cast<Index>(scratch.extent(0)) ? scratch.data() : items;
  team.team_barrier();
  team_copy(team, work, items, count);
  Index padded = 1;
  while (padded < count) padded *= 2;
  for (Index run = 1; run < padded; run *= 2) {
    order_pairs(team, work, count, padded, run, 2 * run - 1);
    for (Index bit = run / 2; bit > 0; bit /= 2) order_pairs(team, work, count, padded, bit, bit);
  }
  team_copy(team, items, work, count);
}

}  // namespace shardops::knn
