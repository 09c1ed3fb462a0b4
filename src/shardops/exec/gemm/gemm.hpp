#pragma once

#include "shardops/core/float16.hpp"
#include "shardops/core/matrix.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// `count` products of one shape, whose matrices lie these many elements apart. A stride of 0 shares a factor.
struct Batch {
  Index count = 1;
  Index a_stride = 0;
  Index b_stride = 0;
  Index c_stride = 0;
};

/// Whether the 16-bit factors of a product go to a GPU's tensor cores in this build.
bool has_tensor_cores();

/// The product in device memory, in the order of `space`: by Kokkos Kernels, or by the vendor's library for what that
/// cannot pass on. `T` is float, double, bfloat16 or float16. float32 is never lowered to TF32, and a sum of any length
/// keeps the operators' tolerance. Tensor cores reach their speed only if every row begins at a multiple of 16 bytes.
template <class T>
void gemm(Space const& space, Product<T, Real<T>> const& product, Batch const& batch = {});

/// As gemm, but a GPU may round the factors to 11 bits.
void gemm_tf32(Space const& space, Product<float, float> const& product, Batch const& batch = {});

constexpr Index long_run_terms = 4096;

/// As gemm for bfloat16 or float16, but with so many terms to a call, which saves passes over c. Tensor cores cut off
/// their sums, so one of like terms may come out 4e-5 short.
template <class T>
void gemm_in_long_runs(Space const& space, Product<T, float> const& product, Batch const& batch = {});

/// For bfloat16 or float16: sums in float32, and rounds each value of c once. It has half the bytes to write.
template <class T>
void gemm_rounded(Space const& space, Product<T, T> const& product, Batch const& batch = {});

}  // namespace shardops
