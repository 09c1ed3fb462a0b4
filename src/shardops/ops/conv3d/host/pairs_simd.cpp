#include "shardops/ops/conv3d/host/pairs_simd.hpp"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/conv3d/host/pairs_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <int Terms, class R>
void sum_terms(VectorSum<R> const& given) {
  if constexpr (Terms > 1) {
    if (given.terms < Terms) return sum_terms<Terms - 1>(given);
  }
  hn::ScalableTag<R> const d;
  VectorSum<R> const sum = given;
  for (Index i = 0; i < sum.counts[0]; ++i) {
    R* to = sum.to + i * sum.to_strides[0];
    for (Index j = 0, place = i * sum.from_strides[0]; j < sum.counts[1]; ++j, place += sum.from_strides[1]) {
      auto total = sum.accumulates ? hn::Load(d, to) : hn::Zero(d);
      HWY_UNROLL(8)
      for (int k = 0; k < Terms; ++k)
        total = hn::MulAdd(hn::Set(d, sum.factors[k]), hn::Load(d, sum.from[k] + place), total);
      hn::Store(total, d, to);
      to += sum.to_strides[1];
    }
  }
}

}  // namespace

auto all_vector_sums() { return std::tuple(&sum_terms<8, float>, &sum_terms<8, double>); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_vector_sums);

template <class R>
void sum_vectors(VectorSum<R> const& sum) {
  std::get<void (*)(VectorSum<R> const&)>(HWY_DYNAMIC_DISPATCH(all_vector_sums)())(sum);
}

template void sum_vectors(VectorSum<float> const&);
template void sum_vectors(VectorSum<double> const&);

}  // namespace shardops::simd
#endif
