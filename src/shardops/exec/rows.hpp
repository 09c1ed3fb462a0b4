#pragma once

// What the operators on embeddings do to each row first. `kernel` is `simd` or `team`, never `automatic`.

#include "shardops/exec/kernel.hpp"
#include "shardops/exec/views.hpp"

namespace shardops {

/// Calls `visit` for each piece of `size` indices, cut into pieces of `length`.
template <class Visit>
void for_pieces(Index size, Index length, Visit const& visit) {
  for (Index first = 0; first < size; first += length) visit(Range{first, lesser(first + length, size)});
}

/// Some rows of a matrix. One without columns stands for a tensor that is not wanted, and stays as it is.
template <class View>
View rows_of(View const& view, Range rows) {
  return side(view, 1) == 0 ? view : View(Kokkos::subview(view, span(rows), Kokkos::ALL()));
}

/// Throws an InputError that names `key` and the first row with a NaN or an infinity, on this rank alone. `first_row`
/// is where `rows` begin in the whole tensor. Waits for `space`.
template <class T>
void require_finite(Space const& space, Kernel kernel, char const* key, In<T, 2> rows, Index first_row);

/// That row, or the number of rows for none. Waits for `space`.
template <class T>
Index first_non_finite_row(Space const& space, Kernel kernel, In<T, 2> rows);

/// The power of two to scale a row by, given the sum of its unscaled squares. Only float64 rows ever need one.
KOKKOS_INLINE_FUNCTION double safe_factor(double squares) {
  return squares > 0x1p900 ? 0x1p-600 : squares < 0x1p-900 ? 0x1p600 : 1.0;
}

/// Each row over its Euclidean length, rounded once; a zero row stays zero. In bfloat16 that would cost two digits, so
/// it only takes a power of two, and leaves a length from 1/2 to 1. `units` may be `rows` itself. No finite row
/// overflows or vanishes on the way, and equal rows give equal bits.
template <class T>
void unit_rows(Space const& space, Kernel kernel, In<T, 2> rows, Out<T, 2> units);

/// One over each row's length, or 0 for a zero row.
template <class T>
void inverse_lengths(Space const& space, Kernel kernel, In<T, 2> rows, Out<Real<T>, 1> inverses);

}  // namespace shardops
