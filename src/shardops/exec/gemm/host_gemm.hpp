#pragma once

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops {

/// The product in host memory, by Kokkos Kernels on the BLAS. Inside a host_for it uses the calling thread alone, and
/// outside one the BLAS's threads. 16-bit factors are widened a block at a time, unless the processor multiplies
/// bfloat16 faster as it is. A sum of any length keeps the operators' tolerance.
///
///     host_gemm<float>({a, Factor::plain, b, Factor::transposed, c});
template <class T>
void host_gemm(Product<T, Real<T>> const& product);

/// The same with a 16-bit result, which is summed in float32 and rounded once.
template <class T>
void host_gemm_rounded(Product<T, T> const& product);

}  // namespace shardops
