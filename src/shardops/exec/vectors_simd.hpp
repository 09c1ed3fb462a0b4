// For the *_simd.cpp files, after Highway's header. As they include themselves, this guard lets it in once for each of
// Highway's targets.
#if defined(SHARDOPS_VECTORS_SIMD) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDOPS_VECTORS_SIMD
#undef SHARDOPS_VECTORS_SIMD
#else
#define SHARDOPS_VECTORS_SIMD
#endif

#include "shardops/core/element.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D, class T>
HWY_INLINE hn::Vec<D> load_wide(D d, T const* from) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    auto const bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &from->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  } else {
    return hn::LoadU(d, from);
  }
}

/// Transposes a square of aligned vectors: each round of taking even and odd lanes moves one bit of the index.
template <class R>
HWY_INLINE void transpose(R const* from, Index from_pitch, R* to, Index to_pitch) {
  hn::ScalableTag<R> const d;
  constexpr int side = hn::MaxLanes(d);
  hn::Vec<decltype(d)> rows[side];
  HWY_UNROLL(16)
  for (int i = 0; i < side; ++i) rows[i] = hn::Load(d, from + i * from_pitch);
  if constexpr (side > 1) {
    constexpr int rounds = hwy::CeilLog2(side);
    HWY_UNROLL(4)
    for (int round = 0; round < rounds; ++round) {
      hn::Vec<decltype(d)> mixed[side];
      HWY_UNROLL(8)
      for (int i = 0; i < side / 2; ++i) {
        mixed[i] = ConcatEven(d, rows[2 * i + 1], rows[2 * i]);
        mixed[i + side / 2] = ConcatOdd(d, rows[2 * i + 1], rows[2 * i]);
      }
      HWY_UNROLL(16)
      for (int i = 0; i < side; ++i) rows[i] = mixed[i];
    }
  }
  HWY_UNROLL(16)
  for (int i = 0; i < side; ++i) hn::Store(rows[i], d, to + i * to_pitch);
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
