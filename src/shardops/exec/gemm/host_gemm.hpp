#pragma once

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"

namespace shardops {

/// The product in host memory, by Kokkos Kernels on the BLAS. Inside a host_for it uses the calling thread alone, and
/// outside one the BLAS's threads. bfloat16 factors are widened a block at a time. A sum of any length keeps the
/// operators' tolerance.
///
///     host_gemm<float>({a, Factor::plain, b, Factor::transposed, c});
template <class T>
void host_gemm(Product<T, Real<T>> const& product);

}  // namespace shardops
