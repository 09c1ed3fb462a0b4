#include "shardops/exec/gemm.hpp"

#include "shardops/exec/host.hpp"
#include "shardops/exec/host_gemm.hpp"
#include "shardops/exec/kernels_gemm.hpp"

namespace shardops {

template <class T>
void gemm(Space const& /*space*/, Product<T, Real<T>> const& product, Batch const& batch) {
  host_for("shardops::gemm", batch.count, [&](Index item, int /*worker*/) {
    auto one = product;
    one.a.data += item * batch.a_stride;
    one.b.data += item * batch.b_stride;
    one.c.data += item * batch.c_stride;
    host_gemm<T>(one);
  });
}

template void gemm<float>(Space const&, Product<float, float> const&, Batch const&);
template void gemm<double>(Space const&, Product<double, double> const&, Batch const&);
template void gemm<bfloat16>(Space const&, Product<bfloat16, float> const&, Batch const&);

}  // namespace shardops
