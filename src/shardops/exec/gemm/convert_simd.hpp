#pragma once

// Between bfloat16 and float32, a whole matrix at a time and in the widest vectors. Both matrices have one shape.

#include "shardops/core/bfloat16.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops::simd {

void widen_bfloat16(Matrix<bfloat16 const> const& from, Matrix<float> const& to);
void round_to_bfloat16(Matrix<float const> const& from, Matrix<bfloat16> const& to);

}  // namespace shardops::simd
