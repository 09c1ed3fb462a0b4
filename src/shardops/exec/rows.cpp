#include "shardops/exec/rows.hpp"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>

#include "shardops/core/error.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/octets.hpp"

namespace shardops {
namespace detail {

/// Tests the exponent's bits, which compilers turn into vector code.
template <class T>
KOKKOS_INLINE_FUNCTION std::uint32_t is_not_finite(T const& value) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>>;
  constexpr std::uint32_t exponent = sizeof(T) == 8 ? 0x7ff00000U : sizeof(T) == 4 ? 0x7f800000U : 0x7f80U;
  Bits bits = 0;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return (static_cast<std::uint32_t>(bits >> (sizeof(T) == 8 ? 32 : 0)) & exponent) == exponent ? 1 : 0;
}

template <class T>
KOKKOS_INLINE_FUNCTION double widened(T value) {
  return static_cast<Real<T>>(value);
}

KOKKOS_INLINE_FUNCTION double inverse_or_zero(double length) { return length > 0 ? 1 / length : 0; }

/// What unit_rows multiplies a row by.
template <class T>
KOKKOS_INLINE_FUNCTION double unit_factor(double length) {
  return sizeof(T) == 2 && length > 0 ? ldexp(0.5, -ilogb(length)) : inverse_or_zero(length);
}

/// Kokkos reduces with few threads, so each has several loads on their way at once.
template <class T>
Index team_first_non_finite(Space const& space, In<T, 2> rows) {
  using Policy = Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>;
  constexpr int loads = 8 / sizeof(T);
  auto const size = static_cast<Index>(rows.size());
  for (Index first = 0; first < size; first += items_per_launch) {
    In<T, 2> const values = view_of(rows.data() + first, 1, lesser(items_per_launch, size - first));
    Index const count = side(values, 1);
    Index const items = ceil_div(count, loads * octet);
    Index found = 0;
    Kokkos::parallel_reduce(
        "shardops::rows::finite", by_argument(Policy(space, 0, items)),
        KOKKOS_LAMBDA(Index item, Index & least) {
          Octet<T> loaded[loads] = {};
          for (int n = 0; n < loads; ++n) {
            Index const j = (item + n * items) * octet;
            if (j < count) loaded[n] = load_octet(values, 0, j);
          }
          for (int n = 0; n < loads; ++n) {
            int bad = octet;
            for (int k = octet - 1; k >= 0; --k) bad = is_not_finite(loaded[n][k]) != 0 ? k : bad;
            if (bad < octet) least = lesser(least, (item + n * items) * octet + bad);
          }
        },
        Kokkos::Min<Index>(found));
    if (found < count) return (first + found) / side(rows, 1);
    heartbeat();
  }
  return side(rows, 0);
}

/// Either output may be empty.
template <class T>
void team_unit_rows(Space const& space, In<T, 2> rows, Out<T, 2> units, Out<Real<T>, 1> inverses) {
  for_each_row(
      space, "shardops::rows::unit", side(rows, 0), side(rows, 1), KOKKOS_LAMBDA(Team const& lanes, Index i) {
        double const squares = squares_of_row<T>(lanes, rows, i, 1);
        double const factor = sizeof(T) == 8 ? safe_factor(squares) : 1;
        double const length = sqrt(factor == 1 ? squares : squares_of_row<T>(lanes, rows, i, factor));
        double const inverse = unit_factor<T>(length);
        for_each_octet(lanes, side(units, 1), [&](Index j) {
          Octet<double> const values = widened_octet(load_octet(rows, i, j), factor);
          Octet<T> unit;
          // A bfloat16 times a power of two is not rounded by going through float32.
          for (int k = 0; k < octet; ++k) unit[k] = static_cast<T>(static_cast<Real<T>>(values[k] * inverse));
          store_octet(units, i, j, unit);
        });
        if (inverses.size() == 0) return;
        Kokkos::single(Kokkos::PerThread(lanes), [&] { inverses(i) = inverse_or_zero(length) * factor; });
      });
}

}  // namespace detail

namespace {

void host_for_rows(char const* label, Index rows, Index columns, FunctionRef<void(Index)> visit) {
  Index const per_task = ceil_div(Index{1} << 16, greater<Index>(columns, 1));
  host_for(label, ceil_div(rows, per_task), [&](Index task, int /*worker*/) {
    for (Index i = task * per_task; i < lesser(rows, (task + 1) * per_task); ++i) visit(i);
  });
}

template <class T>
Index host_first_non_finite(Matrix<T const> rows) {
  std::atomic<Index> least{rows.rows};
  host_for_rows("shardops::rows::finite", rows.rows, rows.columns, [&](Index i) {
    T const* const row = rows.row(i);
    std::uint32_t bad = 0;
    for (Index j = 0; j < rows.columns; ++j) bad |= detail::is_not_finite(row[j]);
    if (bad == 0) return;
    for (Index seen = least; i < seen && !least.compare_exchange_weak(seen, i);) continue;
  });
  return least;
}

template <class T>
double host_squares(T const* row, Index columns, double factor) {
  constexpr Index lanes = 8;
  double sums[lanes] = {};
  auto const add = [&](Index first, Index count) {
    for (Index j = 0; j < count; ++j) {
      double const value = detail::widened(row[first + j]) * factor;
      sums[j] += value * value;
    }
  };
  Index const rest = columns % lanes;
  for (Index first = 0; first < columns - rest; first += lanes) add(first, lanes);
  add(columns - rest, rest);
  return std::accumulate(sums, sums + lanes, 0.0);
}

template <class T>
void host_unit_rows(Matrix<T const> rows, Matrix<T> units, Out<Real<T>, 1> inverses) {
  host_for_rows("shardops::rows::unit", rows.rows, rows.columns, [&](Index i) {
    T const* const row = rows.row(i);
    Index const columns = rows.columns;
    double const squares = host_squares(row, columns, 1);
    double const factor = safe_factor(squares);
    double const length = std::sqrt(factor == 1 ? squares : host_squares(row, columns, factor));
    double const inverse = detail::unit_factor<T>(length);
    for (Index j = 0; j < units.columns; ++j) units(i, j) = static_cast<T>(detail::widened(row[j]) * factor * inverse);
    if (inverses.size() > 0) inverses(i) = detail::inverse_or_zero(length) * factor;
  });
}

}  // namespace

template <class T>
Index first_non_finite_row(Space const& space, Kernel kernel, In<T, 2> rows) {
  return kernel == Kernel::team ? detail::team_first_non_finite<T>(space, rows)
                                : host_first_non_finite(matrix_of(rows));
}

template <class T>
void require_finite(Space const& space, Kernel kernel, char const* key, In<T, 2> rows, Index first_row) {
  Index const row = first_non_finite_row<T>(space, kernel, rows);
  if (row == side(rows, 0)) return;
  throw InputError(key,
                   fmt::format("{} has a value that is not finite (NaN or infinity) in row {}", key, first_row + row));
}

template <class T>
void unit_rows(Space const& space, Kernel kernel, In<T, 2> rows, Out<T, 2> units) {
  if (kernel != Kernel::team) return host_unit_rows<T>(matrix_of(rows), matrix_of(units), {});
  detail::team_unit_rows<T>(space, rows, units, {});
}

template <class T>
void inverse_lengths(Space const& space, Kernel kernel, In<T, 2> rows, Out<Real<T>, 1> inverses) {
  if (kernel != Kernel::team) return host_unit_rows<T>(matrix_of(rows), {}, inverses);
  detail::team_unit_rows<T>(space, rows, {}, inverses);
}

template Index first_non_finite_row<float>(Space const&, Kernel, In<float, 2>);
template Index first_non_finite_row<double>(Space const&, Kernel, In<double, 2>);
template void inverse_lengths<float>(Space const&, Kernel, In<float, 2>, Out<float, 1>);
template void inverse_lengths<double>(Space const&, Kernel, In<double, 2>, Out<double, 1>);
template void inverse_lengths<bfloat16>(Space const&, Kernel, In<bfloat16, 2>, Out<float, 1>);
template void require_finite<float>(Space const&, Kernel, char const*, In<float, 2>, Index);
template void require_finite<double>(Space const&, Kernel, char const*, In<double, 2>, Index);
template void require_finite<bfloat16>(Space const&, Kernel, char const*, In<bfloat16, 2>, Index);
template void unit_rows<float>(Space const&, Kernel, In<float, 2>, Out<float, 2>);
template void unit_rows<double>(Space const&, Kernel, In<double, 2>, Out<double, 2>);
template void unit_rows<bfloat16>(Space const&, Kernel, In<bfloat16, 2>, Out<bfloat16, 2>);

}  // namespace shardops
