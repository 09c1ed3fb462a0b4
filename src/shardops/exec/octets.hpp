#pragma once

// Passes over the rows of a matrix at the speed of a GPU's memory. A thread moves eight values at a time, in accesses
// of 16 bytes, and a row belongs to the lanes of one warp, which add up without a barrier.

#include <cstdint>

#include "shardops/exec/team.hpp"

namespace shardops {

constexpr int octet = 8;

/// Neighbours in a row.
template <class T>
struct Octet {
  T values[octet];

  KOKKOS_FORCEINLINE_FUNCTION T& operator[](int k) { return values[k]; }
  KOKKOS_FORCEINLINE_FUNCTION T const& operator[](int k) const { return values[k]; }
};

KOKKOS_FORCEINLINE_FUNCTION bool is_aligned_for_octets(void const* first) {
  return reinterpret_cast<std::uintptr_t>(first) % 16 == 0;
}

/// These two need an aligned address.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION Octet<T> load_aligned_octet(T const* first) {
  Octet<T> result;
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  uint4 words[sizeof result / 16];
  for (unsigned k = 0; k < sizeof result / 16; ++k) words[k] = reinterpret_cast<uint4 const*>(first)[k];
  __builtin_memcpy(&result, words, sizeof result);
#else
  __builtin_memcpy(&result, first, sizeof result);
#endif
  return result;
}

template <class T>
KOKKOS_FORCEINLINE_FUNCTION void store_aligned_octet(T* first, Octet<T> const& values) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  uint4 words[sizeof values / 16];
  __builtin_memcpy(words, &values, sizeof values);
  for (unsigned k = 0; k < sizeof values / 16; ++k) reinterpret_cast<uint4*>(first)[k] = words[k];
#else
  __builtin_memcpy(first, &values, sizeof values);
#endif
}

/// The values from (i, j) on, with zeros beyond the row's end.
template <class View>
KOKKOS_FORCEINLINE_FUNCTION auto load_octet(View const& rows, Index i, Index j) {
  using T = typename View::non_const_value_type;
  Index const rest = side(rows, 1) - j;
  if (rest >= octet && is_aligned_for_octets(&rows(i, j))) return load_aligned_octet<T>(&rows(i, j));
  Octet<T> result{};
  for (int k = 0; k < octet; ++k) {
    if (k < rest) result[k] = rows(i, j + k);
  }
  return result;
}

/// Drops those beyond the row's end.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION void store_octet(Out<T, 2> const& rows, Index i, Index j, Octet<T> const& values) {
  Index const rest = side(rows, 1) - j;
  if (rest >= octet && is_aligned_for_octets(&rows(i, j))) return store_aligned_octet(&rows(i, j), values);
  for (int k = 0; k < octet; ++k) {
    if (k < rest) rows(i, j + k) = values[k];
  }
}

namespace detail {

template <class Body>
struct RowLanes {
  Body body;
  Range rows;
  KOKKOS_FUNCTION void operator()(Team const& team) const {
    Index const i = rows.begin + Index{team.league_rank()} * team.team_size() + team.team_rank();
    if (i < rows.end) body(team, i);
  }
};

}  // namespace detail

/// Calls `body(lanes, i)` for each row, in the order of `space`. All the row's lanes make the call, and share its
/// `width` values through the two functions below. They must not use the team's barrier.
template <class Body>
void for_each_row(Space const& space, char const* label, Index rows, Index width, Body const& body) {
  int lanes = 1;
  while (!memory_is_host && lanes < 32 && lanes * octet < width) lanes *= 2;
  int const together = memory_is_host ? 1 : 128 / lanes;
  for (Index first = 0; first < rows; first += detail::teams_per_launch) {
    Range const part{first, lesser(rows, first + detail::teams_per_launch)};
    Kokkos::TeamPolicy<Space> const policy(space, static_cast<int>(ceil_div(part.size(), together)), together, lanes);
    detail::launch(label, detail::by_argument(policy), detail::RowLanes<Body>{body, part});
  }
}

/// Calls `visit(j)` with the first column of each octet. A lane gets the same ones each time.
template <class Visit>
KOKKOS_FORCEINLINE_FUNCTION void for_each_octet(Team const& lanes, Index width, Visit const& visit) {
  Kokkos::parallel_for(Kokkos::ThreadVectorRange(lanes, ceil_div(width, octet)), [&](Index n) { visit(n * octet); });
}

/// Every lane gets the sum of `term(j)`, whose order depends on `width` alone.
template <class Term>
KOKKOS_FORCEINLINE_FUNCTION double sum_of_octets(Team const& lanes, Index width, Term const& term) {
  double sum = 0;
  Kokkos::parallel_reduce(
      Kokkos::ThreadVectorRange(lanes, ceil_div(width, octet)),
      [&](Index n, double& partial) { partial += term(n * octet); }, sum);
  return sum;
}

/// In `Sum`, which is as wide as the values or wider.
template <class Sum, class T>
KOKKOS_FORCEINLINE_FUNCTION Sum dot_of_octets(Octet<T> const& a, Octet<T> const& b) {
  Sum sum = 0;
  for (int k = 0; k < octet; ++k) sum += static_cast<Sum>(a[k]) * static_cast<Sum>(b[k]);
  return sum;
}

/// An octet in float64, times `factor`.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION Octet<double> widened_octet(Octet<T> const& values, double factor) {
  Octet<double> result;
  for (int k = 0; k < octet; ++k) result[k] = static_cast<Real<T>>(values[k]) * factor;
  return result;
}

/// The sum of the squares of row i times `factor`.
template <class T>
KOKKOS_FORCEINLINE_FUNCTION double squares_of_row(Team const& lanes, In<T, 2> const& rows, Index i, double factor) {
  return sum_of_octets(lanes, side(rows, 1), [&](Index j) {
    Octet<double> const values = widened_octet(load_octet(rows, i, j), factor);
    return dot_of_octets<double>(values, values);
  });
}

}  // namespace shardops
