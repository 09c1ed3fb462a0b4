#pragma once

// What the operators on embeddings do to each row first. `kernel` is `simd` or `team`, never `automatic`.

#include "shardops/exec/kernel.hpp"
#include "shardops/exec/views.hpp"

namespace shardops {

/// Throws an InputError that names `key` and the first row with a NaN or an infinity, on this rank alone. `first_row`
/// is where `rows` begin in the whole tensor. Waits for `space`.
template <class T>
void require_finite(Space const& space, Kernel kernel, char const* key, Matrix<T const> rows, Index first_row);

/// Each row over its Euclidean length, rounded once; a zero row stays zero. `units` may be `rows` itself. `lengths`,
/// unless null, gets one value a row. No finite row overflows or vanishes on the way, and equal rows give equal bits.
template <class T>
void unit_rows(Space const& space, Kernel kernel, Matrix<T const> rows, Matrix<T> units, double* lengths = nullptr);

}  // namespace shardops
