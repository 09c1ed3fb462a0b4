#pragma once

// Passes over the gradients, a team for each row, that serve every kernel.

#include "shardops/exec/kernel.hpp"
#include "shardops/exec/space.hpp"

namespace shardops::siglip {

template <class R>
void add_rows(Space const& space, Out<R, 2> to, In<R, 2> from);

/// Turns the gradient by the unit rows into that by `rows`, whose lengths are given.
template <class T>
void normalize_backward(Space const& space, Kernel form, In<T, 2> rows, In<double, 1> lengths,
                        Out<Real<T>, 2> gradient);

}  // namespace shardops::siglip
