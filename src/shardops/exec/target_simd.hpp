#pragma once

#include <string>

namespace shardops::simd {

/// The instruction set that the host kernels use: the best that this CPU has, of AVX-512, AVX2, NEON and scalar.
std::string target_name();

/// The width of its vectors.
int vector_bytes();

/// Keeps the host kernels to "avx2" or "scalar"; "avx512" and "" lift the limit. Call it while no plan exists.
/// Throws InputError for any other name.
void limit_target(std::string const& name);

}  // namespace shardops::simd
