#include "shardops/exec/gemm/gemm.hpp"

#include "shardops/exec/gemm/cublas.hpp"
#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/kokkos_kernels.hpp"
#include "shardops/exec/gemm/rocblas.hpp"
#include "shardops/exec/gemm/team_gemm.hpp"
#include "shardops/exec/host.hpp"

namespace shardops {
namespace {

template <class T>
void gemm_on_host(Product<T, Real<T>> const& product, Batch const& batch) {
  host_for("shardops::gemm", batch.count, [&](Index item, int /*worker*/) {
    auto one = product;
    one.a.data += item * batch.a_stride;
    one.b.data += item * batch.b_stride;
    one.c.data += item * batch.c_stride;
    host_gemm<T>(one);
  });
}

template <class T>
void gemm_on_device(Space const& space, Product<T, Real<T>> const& product, Batch const& batch) {
  if (product.c.rows == 0 || product.c.columns == 0 || batch.count == 0) return;
  // Tensor cores add many exact products at once, but cut off what they add.
  Index const calls =
      std::is_same_v<T, bfloat16> ? ceil_div(product.depth(), 4096) : detail::calls_for<Real<T>>(product.depth());
  if (product.depth() == 0 || calls > detail::most_calls) return team_gemm<T>(space, product, batch);
  if constexpr (std::is_same_v<T, Real<T>>) {
    if (batch.count == 1)
      return detail::in_calls(product, calls, [&](auto const& part) { detail::kernels_gemm(space, part); });
  }
#ifdef SHARDOPS_VENDOR_GEMM
  bool const fits = detail::fits_blas(product.a) && detail::fits_blas(product.b) && detail::fits_blas(product.c);
  if (fits && batch.count <= detail::blas_limit) {
    return detail::in_calls(product, calls, [&](auto const& part) { detail::vendor_gemm<T>(space, part, batch); });
  }
#endif
  team_gemm<T>(space, product, batch);
}

}  // namespace

template <class T>
void gemm([[maybe_unused]] Space const& space, Product<T, Real<T>> const& product, Batch const& batch) {
  if constexpr (memory_is_host) {
    gemm_on_host<T>(product, batch);
  } else {
    gemm_on_device<T>(space, product, batch);
  }
}

template void gemm<float>(Space const&, Product<float, float> const&, Batch const&);
template void gemm<double>(Space const&, Product<double, double> const&, Batch const&);
template void gemm<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);

}  // namespace shardops
