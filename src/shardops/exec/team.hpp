#pragma once

// Launches the `team` kernels, on a GPU or on the host.

#include <cstdint>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/device.hpp"
#include "shardops/exec/views.hpp"

namespace shardops {

using Team = Kokkos::TeamPolicy<Space>::member_type;

/// Level-0 scratch: `Scratch<float, 2> tile(team.team_scratch(0), rows, columns)`. Hosts have 32 KiB of it.
template <class T, int Rank = 1>
using Scratch = Kokkos::View<typename detail::Pointers<T, Rank>::type, Kokkos::LayoutRight, Space::scratch_memory_space,
                             Kokkos::MemoryTraits<Kokkos::Unmanaged>>;

template <class T>
Index scratch_bytes(Index count) {
  return static_cast<Index>(Scratch<T>::shmem_size(count));
}

/// The indices of a launch. The last runs fastest, so neighbouring threads differ in it. It is flattened here because
/// MDRangePolicy goes wrong on GPUs from rank 4 on, before Kokkos 4.7.
template <int Rank>
struct Grid {
  Index sides[Rank];

  Index size() const {
    Index count = 1;
    for (Index const each : sides) count *= each;
    return count;
  }

  /// Calls `body(i, j, ...)` with the indices that come `item`th.
  template <int Axis = Rank - 1, class Body, class... Inner>
  KOKKOS_FORCEINLINE_FUNCTION void visit(Index item, Body const& body, Inner... inner) const {
    if constexpr (Axis == 0) {
      body(item, inner...);
    } else {
      visit<Axis - 1>(item / sides[Axis], body, item % sides[Axis], inner...);
    }
  }
};

template <class... Sides>
Grid<sizeof...(Sides)> grid(Sides... sides) {
  return {{static_cast<Index>(sides)...}};
}

/// One item for each value of a view.
template <class View>
auto grid_of(View const& view) {
  constexpr int rank = View::rank;
  Grid<rank> result{};
  for (int axis = 0; axis < rank; ++axis) result.sides[axis] = side(view, axis);
  return result;
}

namespace detail {

/// Before Kokkos 4.7 a GPU launch went wrong past 2^31 items. Hosts take fewer at a time, for the heartbeat.
constexpr Index items_per_launch = Index{1} << (memory_is_host ? 24 : 30);
constexpr Index teams_per_launch = memory_is_host ? 4096 : Index{1} << 22;

KOKKOS_FORCEINLINE_FUNCTION std::uint64_t high_product(std::uint64_t a, std::uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
#endif
}

/// A grid that multiplies by reciprocals, as a GPU has no instruction to divide integers.
template <int Rank>
struct LaunchGrid {
  Index sides[Rank];
  std::uint64_t reciprocals[Rank];

  explicit LaunchGrid(Grid<Rank> const& items) {
    for (int axis = 0; axis < Rank; ++axis) {
      sides[axis] = items.sides[axis];
      reciprocals[axis] = ~std::uint64_t{0} / static_cast<std::uint64_t>(sides[axis]);
    }
  }

  template <int Axis = Rank - 1, class Body, class... Inner>
  KOKKOS_FORCEINLINE_FUNCTION void visit(Index item, Body const& body, Inner... inner) const {
    if constexpr (Axis == 0) {
      body(item, inner...);
    } else {
      auto const outer = static_cast<Index>(high_product(item, reciprocals[Axis]));
      Index const rest = item - outer * sides[Axis];
      bool const is_short = rest >= sides[Axis];
      visit<Axis - 1>(outer + (is_short ? 1 : 0), body, is_short ? rest - sides[Axis] : rest, inner...);
    }
  }
};

template <int Rank, class Body>
struct GridItems {
  LaunchGrid<Rank> grid;
  Body body;
  Index first;
  KOKKOS_FUNCTION void operator()(Index i) const { grid.visit(first + i, body); }
};

template <int Rank, class Body>
struct GridTeams {
  struct OfTeam {
    Team const& team;
    Body const& body;
    template <class... Indices>
    KOKKOS_FORCEINLINE_FUNCTION void operator()(Indices... indices) const {
      body(team, indices...);
    }
  };

  LaunchGrid<Rank> grid;
  Body body;
  Index first;
  KOKKOS_FUNCTION void operator()(Team const& team) const {
    grid.visit(first + team.league_rank(), OfTeam{team, body});
  }
};

/// Without this hint a functor of over 512 bytes, which a few views make, goes through constant memory, and its launch
/// waits for the one before.
template <class Policy>
auto by_argument(Policy const& policy) {
  return Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight);
}

template <class Policy, class Functor>
void launch(char const* label, Policy const& policy, Functor const& functor) {
  begin_launch();
  Kokkos::parallel_for(label, policy, functor);
  check_launch(label);
  heartbeat();
}

}  // namespace detail

/// Calls `body(i, j, ...)` for each item of the grid, in the order of `space`.
template <int Rank, class Body>
void for_each(Space const& space, char const* label, Grid<Rank> const& items, Body const& body) {
  using Policy = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;
  for (Index first = 0, count = items.size(); first < count; first += detail::items_per_launch) {
    detail::launch(label, detail::by_argument(Policy(space, 0, lesser(detail::items_per_launch, count - first))),
                   detail::GridItems<Rank, Body>{detail::LaunchGrid<Rank>(items), body, first});
  }
}

template <class Body>
void for_each(Space const& space, char const* label, Index count, Body const& body) {
  for_each(space, label, grid(count), body);
}

/// Calls `body(team, i, j, ...)` for each item of the grid, with `scratch` bytes at level 0. A GPU team has up to
/// `threads` members. A host team has two where there are two threads, so that tests meet its barriers.
template <int Rank, class Body>
void for_each_team(Space const& space, char const* label, Grid<Rank> const& items, int threads, Index scratch,
                   Body const& body) {
  auto const policy = [&](Index teams, int size) {
    return detail::by_argument(Kokkos::TeamPolicy<Space>(space, static_cast<int>(teams), size)
                                   .set_scratch_size(0, Kokkos::PerTeam(static_cast<int>(scratch))));
  };
  for (Index first = 0, count = items.size(); first < count; first += detail::teams_per_launch) {
    detail::GridTeams<Rank, Body> const teams{detail::LaunchGrid<Rank>(items), body, first};
    int const most = policy(1, 1).team_size_max(teams, Kokkos::ParallelForTag());
    int const size = lesser(most, memory_is_host ? lesser(threads, 2) : threads);
    detail::launch(label, policy(lesser(detail::teams_per_launch, count - first), size), teams);
  }
}

template <class Body>
void for_each_team(Space const& space, char const* label, Index count, int threads, Index scratch, Body const& body) {
  for_each_team(space, label, grid(count), threads, scratch, body);
}

}  // namespace shardops
