#pragma once

#include "shardops/core/matrix.hpp"
#include "shardops/exec/gemm/bfloat16_units_simd.hpp"

namespace shardops {

/// The product on a bfloat16 unit, for a depth from 1 to `simd::most_packed_depth`. It is a host_for over blocks of c,
/// and each thread keeps 1 MiB for packed factors.
void packed_gemm(simd::Bfloat16Unit const& unit, Product<bfloat16, float> const& product);

}  // namespace shardops
