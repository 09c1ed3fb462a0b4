#pragma once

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

/// The product in device memory, in the order of `space`: by Kokkos Kernels, or by the vendor's library for the
/// bfloat16 factors and batches that Kokkos Kernels cannot pass on. float32 is never lowered to TF32, and a sum
/// of any length keeps the operators' tolerance.
template <class T>
void gemm(Space const& space, Product<T, Real<T>> const& product, Batch const& batch = {});

}  // namespace shardops
