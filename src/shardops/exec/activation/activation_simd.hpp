#pragma once

#include "shardops/core/activation.hpp"

namespace shardops::simd {

/// Applies `activation` in place to `rows` rows of `count` floats or doubles, which begin `stride` apart. A NaN stays
/// one, and a result does not depend on its place in a row. Rows that are longer than a vector are much faster.
template <class R>
void activate(Activation activation, R* values, Index count, Index rows = 1, Index stride = 0);

/// Replaces each value by the activation's derivative there.
template <class R>
void differentiate(Activation activation, R* values, Index count);

}  // namespace shardops::simd
