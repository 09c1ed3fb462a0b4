#pragma once

// cuBLAS, for what Kokkos Kernels cannot pass on to it. Private to gemm.cpp.

#include <KokkosKernels_config.h>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/gpu_api.hpp"

#if defined(KOKKOS_ENABLE_CUDA) && defined(KOKKOSKERNELS_ENABLE_TPL_CUBLAS)
#include <cublas_v2.h>
#define SHARDOPS_VENDOR_GEMM

namespace shardops::detail {

inline void check_vendor(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw RunError(std::string("cuBLAS failed: ") + cublasGetStatusString(status));
}

inline cublasHandle_t vendor_handle() {
  static cublasHandle_t const handle = [] {
    cublasHandle_t made = nullptr;
    check_vendor(cublasCreate(&made));
    check_vendor(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    Kokkos::push_finalize_hook([made] { cublasDestroy(made); });
    return made;
  }();
  return handle;
}

template <class T>
constexpr cudaDataType_t vendor_type = sizeof(T) == 8   ? CUDA_R_64F
                                       : sizeof(T) == 4 ? CUDA_R_32F
                                                        : CUDA_R_16BF;

/// The library is column-major, so it is asked for the transpose: b times a.
template <class T>
void vendor_gemm(Space const& space, Product<T, Real<T>> const& p, Batch const& batch) {
  auto const mode = [](Factor factor) { return factor == Factor::plain ? CUBLAS_OP_N : CUBLAS_OP_T; };
  check_vendor(cublasSetStream(vendor_handle(), stream_of(space)));
  check_vendor(cublasGemmStridedBatchedEx(
      vendor_handle(), mode(p.b_is), mode(p.a_is), p.c.columns, p.c.rows, p.depth(), &p.alpha, p.b.data, vendor_type<T>,
      p.b.pitch(), batch.b_stride, p.a.data, vendor_type<T>, p.a.pitch(), batch.a_stride, &p.beta, p.c.data,
      vendor_type<Real<T>>, p.c.pitch(), batch.c_stride, batch.count,
      sizeof(T) == 8 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace shardops::detail

#endif
