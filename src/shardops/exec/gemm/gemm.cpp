#include "shardops/exec/gemm/gemm.hpp"

#include "shardops/exec/gemm/cublas.hpp"
#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/kokkos_kernels.hpp"
#include "shardops/exec/gemm/rocblas.hpp"
#include "shardops/exec/gemm/team_gemm.hpp"
#include "shardops/exec/host.hpp"

namespace shardops {
namespace {

template <class T, class Sum>
void gemm_on_host(Product<T, Sum> const& product, Batch const& batch) {
  host_for("shardops::gemm", batch.count, [&](Index item, int /*worker*/) {
    auto one = product;
    one.a.data += item * batch.a_stride;
    one.b.data += item * batch.b_stride;
    one.c.data += item * batch.c_stride;
    if constexpr (sizeof(Sum) == 2) {
      host_gemm_rounded<T>(one);
    } else {
      host_gemm<T>(one);
    }
  });
}

/// What a caller allows for the sake of speed.
enum class Licence { none, long_runs, tf32 };

template <class T, class Sum>
void gemm_on_device(Space const& space, Product<T, Sum> const& product, Batch const& batch, Licence licence) {
  bool const tf32 = licence == Licence::tf32;
  if (product.c.rows == 0 || product.c.columns == 0 || batch.count == 0) return;
  Index const calls = sizeof(Sum) == 2 || tf32        ? ceil_div(product.depth(), 65536)
                      : licence == Licence::long_runs ? ceil_div(product.depth(), long_run_terms)
                                                      : detail::calls_for<Sum>(product.depth());
  if (product.depth() == 0 || calls > (sizeof(Sum) == 2 ? 1 : detail::most_calls)) {
    return team_gemm<T, Sum>(space, product, batch);
  }
#ifdef SHARDOPS_VENDOR_GEMM
  bool const fits = detail::fits_blas(product.a) && detail::fits_blas(product.b) && detail::fits_blas(product.c);
  bool const needs_vendor = sizeof(T) == 2 || batch.count > 1 || tf32 || !detail::kernels_gemm_is_sound();
  if (needs_vendor && fits && batch.count <= detail::blas_limit) {
    return detail::in_calls(product, calls, [&](auto const& part) { detail::vendor_gemm(space, part, batch, tf32); });
  }
#endif
  if constexpr (sizeof(T) > 2) {
    if (batch.count == 1) {
      return detail::in_calls(product, calls, [&](auto const& part) { detail::kernels_gemm(space, part); });
    }
  }
  team_gemm<T, Sum>(space, product, batch);
}

template <class T, class Sum>
void gemm_anywhere([[maybe_unused]] Space const& space, Product<T, Sum> const& product, Batch const& batch,
                   [[maybe_unused]] Licence licence) {
  if constexpr (memory_is_host) {
    gemm_on_host(product, batch);
  } else {
    gemm_on_device(space, product, batch, licence);
  }
}

}  // namespace

bool has_tensor_cores() {
#ifdef SHARDOPS_VENDOR_GEMM
  return true;
#else
  return false;
#endif
}

template <class T>
void gemm(Space const& space, Product<T, Real<T>> const& product, Batch const& batch) {
  gemm_anywhere(space, product, batch, Licence::none);
}

void gemm_tf32(Space const& space, Product<float, float> const& product, Batch const& batch) {
  gemm_anywhere(space, product, batch, has_tensor_cores() ? Licence::tf32 : Licence::none);
}

template <class T>
void gemm_in_long_runs(Space const& space, Product<T, float> const& product, Batch const& batch) {
  gemm_anywhere(space, product, batch, Licence::long_runs);
}

template <class T>
void gemm_rounded(Space const& space, Product<T, T> const& product, Batch const& batch) {
  gemm_anywhere(space, product, batch, Licence::none);
}

template void gemm<float>(Space const&, Product<float, float> const&, Batch const&);
template void gemm<double>(Space const&, Product<double, double> const&, Batch const&);
template void gemm<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);
template void gemm<float16>(Space const&, Product<float16, float> const&, Batch const&);
template void gemm_in_long_runs<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);
template void gemm_in_long_runs<float16>(Space const&, Product<float16, float> const&, Batch const&);
template void gemm_rounded<bfloat16>(Space const&, Product<bfloat16, bfloat16> const&, Batch const&);
template void gemm_rounded<float16>(Space const&, Product<float16, float16> const&, Batch const&);

}  // namespace shardops
