#include "shardops/exec/gemm/convert_simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/exec/gemm/convert_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {

// The compiler vectorises these for each target. Highway's own conversion to bfloat16 truncates.

void widen_rows(Matrix<bfloat16 const> from, Matrix<float> to) {
  for (Index i = 0; i < from.rows; ++i) {
    for (Index j = 0; j < from.columns; ++j) to(i, j) = from(i, j);
  }
}

void round_rows(Matrix<float const> from, Matrix<bfloat16> to) {
  for (Index i = 0; i < from.rows; ++i) {
    for (Index j = 0; j < from.columns; ++j) to(i, j).bits = bfloat16(from(i, j)).bits;
  }
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(widen_rows);
HWY_EXPORT(round_rows);

void widen_bfloat16(Matrix<bfloat16 const> const& from, Matrix<float> const& to) {
  HWY_DYNAMIC_DISPATCH(widen_rows)(from, to);
}

void round_to_bfloat16(Matrix<float const> const& from, Matrix<bfloat16> const& to) {
  HWY_DYNAMIC_DISPATCH(round_rows)(from, to);
}

}  // namespace shardops::simd
#endif
