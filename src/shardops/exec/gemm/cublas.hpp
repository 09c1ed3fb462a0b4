#pragma once

// cuBLAS, for what Kokkos Kernels cannot pass on to it. Private to gemm.cpp.

#include <KokkosKernels_config.h>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/gpu_api.hpp"

#if defined(KOKKOS_ENABLE_CUDA) && (defined(KOKKOSKERNELS_ENABLE_TPL_CUBLAS) || defined(SHARDOPS_VENDOR_BLAS))
#include <cublas_v2.h>

#include <cstdlib>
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

/// This variable makes cuBLAS round float32 factors unasked, which would void every error bound.
inline bool tf32_is_forced() {
  static bool const forced = [] {
    char const* const value = std::getenv("NVIDIA_TF32_OVERRIDE");
    return value != nullptr && std::string(value) != "0";
  }();
  return forced;
}

/// Before version 4, Kokkos Kernels drops cuBLAS's errors and knows only the default stream.
inline bool kernels_gemm_is_sound() {
#ifdef KOKKOSKERNELS_ENABLE_TPL_CUBLAS
  return kokkos_version >= 40000 && !tf32_is_forced();
#else
  return false;
#endif
}

template <class T>
constexpr cudaDataType_t vendor_type = sizeof(T) == 8               ? CUDA_R_64F
                                       : sizeof(T) == 4             ? CUDA_R_32F
                                       : std::is_same_v<T, float16> ? CUDA_R_16F
                                                                    : CUDA_R_16BF;

/// The library is column-major, so it is asked for the transpose: b times a.
template <class T, class Sum>
void vendor_gemm(Space const& space, Product<T, Sum> const& p, Batch const& batch, bool tf32) {
  auto const mode = [](Factor factor) { return factor == Factor::plain ? CUBLAS_OP_N : CUBLAS_OP_T; };
  cublasComputeType_t const arithmetic = sizeof(T) == 8                       ? CUBLAS_COMPUTE_64F
                                         : tf32                               ? CUBLAS_COMPUTE_32F_FAST_TF32
                                         : sizeof(T) == 4 && tf32_is_forced() ? CUBLAS_COMPUTE_32F_PEDANTIC
                                                                              : CUBLAS_COMPUTE_32F;
  Real<T> const alpha = p.alpha;
  Real<T> const beta = p.beta;
  check_vendor(cublasSetStream(vendor_handle(), stream_of(space)));
  check_vendor(cublasGemmStridedBatchedEx(
      vendor_handle(), mode(p.b_is), mode(p.a_is), p.c.columns, p.c.rows, p.depth(), &alpha, p.b.data, vendor_type<T>,
      p.b.pitch(), batch.b_stride, p.a.data, vendor_type<T>, p.a.pitch(), batch.a_stride, &beta, p.c.data,
      vendor_type<Sum>, p.c.pitch(), batch.c_stride, batch.count, arithmetic, CUBLAS_GEMM_DEFAULT));
}

}  // namespace shardops::detail

#endif
