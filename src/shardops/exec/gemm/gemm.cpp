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
  if constexpr (std::is_same_v<T, Real<T>>) {
    if (batch.count == 1 && product.depth() > 0) {
      return detail::kernels_gemm(space, product);
    }
  }
#ifdef SHARDOPS_VENDOR_GEMM
  bool const fits = detail::fits_blas(product.a) && detail::fits_blas(product.b) && detail::fits_blas(product.c);
  if (fits && product.depth() > 0 && batch.count <= detail::blas_limit) {
    // Tensor cores cut off what they add, so their error grows with the terms, not with the root of their number.
    Index const most_terms = std::is_same_v<T, bfloat16> ? 4096 : product.depth();
    for (Index first = 0; first < product.depth(); first += most_terms) {
      Range const terms{first, lesser(first + most_terms, product.depth())};
      detail::vendor_gemm<T>(space, detail::part_of(product, {0, product.c.rows}, {0, product.c.columns}, terms),
                             batch);
    }
    return;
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
