#pragma once

// rocBLAS, whether or not Kokkos Kernels was built with it. Private to gemm.cpp.

#include <KokkosKernels_config.h>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/gpu_api.hpp"

#if defined(KOKKOS_ENABLE_HIP) && (defined(KOKKOSKERNELS_ENABLE_TPL_ROCBLAS) || defined(SHARDOPS_VENDOR_BLAS))
#include <rocblas/rocblas.h>
#define SHARDOPS_VENDOR_GEMM

namespace shardops::detail {

inline void check_vendor(rocblas_status status) {
  if (status != rocblas_status_success)
    throw RunError(std::string("rocBLAS failed: ") + rocblas_status_to_string(status));
}

inline rocblas_handle vendor_handle() {
  static rocblas_handle const handle = [] {
    rocblas_handle made = nullptr;
    check_vendor(rocblas_create_handle(&made));
    check_vendor(rocblas_set_atomics_mode(made, rocblas_atomics_not_allowed));
    Kokkos::push_finalize_hook([made] { rocblas_destroy_handle(made); });
    return made;
  }();
  return handle;
}

/// Its handle in Kokkos Kernels leaves atomics on, with which results vary from run to run.
inline bool kernels_gemm_is_sound() { return false; }

template <class T>
constexpr rocblas_datatype vendor_type = sizeof(T) == 8               ? rocblas_datatype_f64_r
                                         : sizeof(T) == 4             ? rocblas_datatype_f32_r
                                         : std::is_same_v<T, float16> ? rocblas_datatype_f16_r
                                                                      : rocblas_datatype_bf16_r;

/// The library is column-major, so it is asked for the transpose: b times a.
template <class T, class Sum>
void vendor_gemm(Space const& space, Product<T, Sum> const& p, Batch const& batch, bool /*tf32*/) {
  auto const mode = [](Factor factor) {
    return factor == Factor::plain ? rocblas_operation_none : rocblas_operation_transpose;
  };
  auto const sum = vendor_type<Sum>;
  Real<T> const alpha = p.alpha;
  Real<T> const beta = p.beta;
  check_vendor(rocblas_set_stream(vendor_handle(), stream_of(space)));
  check_vendor(rocblas_gemm_strided_batched_ex(
      vendor_handle(), mode(p.b_is), mode(p.a_is), p.c.columns, p.c.rows, p.depth(), &alpha, p.b.data, vendor_type<T>,
      p.b.pitch(), batch.b_stride, p.a.data, vendor_type<T>, p.a.pitch(), batch.a_stride, &beta, p.c.data, sum,
      p.c.pitch(), batch.c_stride, p.c.data, sum, p.c.pitch(), batch.c_stride, batch.count, vendor_type<Real<T>>,
      rocblas_gemm_algo_standard, 0, 0));
}

}  // namespace shardops::detail

#endif
