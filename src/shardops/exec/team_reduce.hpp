#pragma once

// Reductions within a team. Every member makes the call, and gets the result.

#include "shardops/exec/team.hpp"

namespace shardops {
namespace detail {

template <class Reducer, class Term>
KOKKOS_INLINE_FUNCTION typename Reducer::value_type team_reduce(Team const& team, Range range, Term const& term) {
  using Value = typename Reducer::value_type;
  Value result{};
  Reducer const reducer(result);
  Kokkos::parallel_reduce(
      Kokkos::TeamThreadRange(team, range.size()),
      [&](Index i, Value& partial) {
        Value const value = term(range.begin + i);
        reducer.join(partial, value);
      },
      reducer);
  // Before Kokkos 3.7, a GPU's next reduction could overwrite this one's result before all members had read it.
  team.team_barrier();
  return result;
}

}  // namespace detail

template <class Value, class Term>
KOKKOS_INLINE_FUNCTION Value team_sum(Team const& team, Range range, Term const& term) {
  return detail::team_reduce<Kokkos::Sum<Value>>(team, range, term);
}

template <class Value, class Term>
KOKKOS_INLINE_FUNCTION Value team_max(Team const& team, Range range, Term const& term) {
  return detail::team_reduce<Kokkos::Max<Value>>(team, range, term);
}

template <class Value, class Term>
KOKKOS_INLINE_FUNCTION Value team_min(Team const& team, Range range, Term const& term) {
  return detail::team_reduce<Kokkos::Min<Value>>(team, range, term);
}

}  // namespace shardops
