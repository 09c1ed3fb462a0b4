#pragma once

// Launches the `team` kernels, on a GPU or on the host.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/device.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

using Team = Kokkos::TeamPolicy<Space>::member_type;

/// Level-0 scratch: `Scratch<float> tile(team.team_scratch(0), count)`. Hosts have 32 KiB of it.
template <class T>
using Scratch = Kokkos::View<T*, Space::scratch_memory_space, Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

template <class T>
Index scratch_bytes(Index count) {
  return static_cast<Index>(Scratch<T>::shmem_size(count));
}

namespace detail {

/// Before Kokkos 4.7 a GPU launch went wrong past 2^31 items. Hosts take fewer at a time, for the heartbeat.
constexpr Index items_per_launch = Index{1} << (memory_is_host ? 24 : 30);
constexpr Index teams_per_launch = memory_is_host ? 4096 : Index{1} << 22;

template <class Body>
struct ShiftedItems {
  Body body;
  Index first;
  KOKKOS_FUNCTION void operator()(Index i) const { body(first + i); }
};

template <class Body>
struct ShiftedTeams {
  Body body;
  Index first;
  KOKKOS_FUNCTION void operator()(Team const& team) const { body(team, first + team.league_rank()); }
};

template <class Policy, class Functor>
void launch(char const* label, Policy const& policy, Functor const& functor) {
  begin_launch();
  Kokkos::parallel_for(label, policy, functor);
  check_launch(label);
  heartbeat();
}

}  // namespace detail

/// Calls `body(i)` for each i below `count`, in the order of `space`.
template <class Body>
void for_each(Space const& space, char const* label, Index count, Body const& body) {
  using Policy = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;
  for (Index first = 0; first < count; first += detail::items_per_launch) {
    detail::launch(label, Policy(space, 0, lesser(detail::items_per_launch, count - first)),
                   detail::ShiftedItems<Body>{body, first});
  }
}

/// Calls `body(team, i)` for each i below `count`, with `scratch` bytes at level 0. A GPU team has up to `threads`
/// members. A host team has two where there are two threads, so that tests meet its barriers.
template <class Body>
void for_each_team(Space const& space, char const* label, Index count, int threads, Index scratch, Body const& body) {
  auto const policy = [&](Index teams, int size) {
    return Kokkos::TeamPolicy<Space>(space, static_cast<int>(teams), size)
        .set_scratch_size(0, Kokkos::PerTeam(static_cast<int>(scratch)));
  };
  for (Index first = 0; first < count; first += detail::teams_per_launch) {
    detail::ShiftedTeams<Body> const shifted{body, first};
    int const most = policy(1, 1).team_size_max(shifted, Kokkos::ParallelForTag());
    int const size = lesser(most, memory_is_host ? lesser(threads, 2) : threads);
    detail::launch(label, policy(lesser(detail::teams_per_launch, count - first), size), shifted);
  }
}

}  // namespace shardops
