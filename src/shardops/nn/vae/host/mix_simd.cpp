#include "shardops/nn/vae/host/mix_simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/nn/vae/host/mix_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// For `Steps` steps of the last loop at once, which share the loads of the matrix.
template <int Inputs, int Steps>
HWY_INLINE void mix_steps(Shares const& shares, int outputs, float const* from, Walk<float const> const& in, float* to,
                          Walk<float> const& out) {
  hn::ScalableTag<float> const d;
  hn::Vec<decltype(d)> values[Inputs * Steps];
  HWY_UNROLL(16)
  for (int i = 0; i < Inputs * Steps; ++i)
    values[i] = hn::Load(d, from + i / Steps * in.point + i % Steps * in.strides[2]);
  for (int o = 0; o < outputs; ++o, to += out.point) {
    hn::Vec<decltype(d)> sums[Steps];
    HWY_UNROLL(16)
    for (int i = 0; i < Inputs * Steps; ++i) {
      auto const share = hn::Set(d, shares.of[o][i / Steps]);
      sums[i % Steps] = i < Steps ? hn::Mul(share, values[i]) : hn::MulAdd(share, values[i], sums[i % Steps]);
    }
    HWY_UNROLL(4)
    for (int step = 0; step < Steps; ++step) hn::Store(sums[step], d, to + step * out.strides[2]);
  }
}

template <int Inputs>
void mix_from(Shares const& shares, Index const (&counts)[3], Walk<float const> const in, Walk<float> const out) {
  if constexpr (Inputs > 1) {
    if (shares.inputs < Inputs) return mix_from<Inputs - 1>(shares, counts, in, out);
  }
  constexpr int steps = Inputs <= 3 ? 4 : Inputs <= 6 ? 2 : 1;
  int const outputs = shares.outputs;
  for (Index i = 0; i < counts[0]; ++i) {
    for (Index j = 0; j < counts[1]; ++j) {
      float const* from = in.data + i * in.strides[0] + j * in.strides[1];
      float* to = out.data + i * out.strides[0] + j * out.strides[1];
      Index left = counts[2];
      for (; left >= steps; left -= steps, from += steps * in.strides[2], to += steps * out.strides[2])
        mix_steps<Inputs, steps>(shares, outputs, from, in, to, out);
      for (; left > 0; --left, from += in.strides[2], to += out.strides[2])
        mix_steps<Inputs, 1>(shares, outputs, from, in, to, out);
    }
  }
}

}  // namespace

void mix_vectors(Shares const& shares, Index const (&counts)[3], Walk<float const> const& from, Walk<float> const& to) {
  mix_from<most_mixed>(shares, counts, from, to);
}

void add_result_vectors(Index const (&counts)[3], Walk<float const> const& from, float const* bias,
                        float const* residual, Walk<float> const& to) {
  hn::ScalableTag<float> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  Index const vectors = counts[2], step = from.strides[2];
  for (Index i = 0; i < counts[0]; ++i) {
    for (Index j = 0; j < counts[1]; ++j) {
      float const* const sums = from.data + i * from.strides[0] + j * from.strides[1];
      Index const place = i * to.strides[0] + j * to.strides[1];
      float* const results = to.data + place;
      for (Index v = 0; v < vectors; ++v) {
        auto value = hn::Load(d, sums + v * step);
        if (bias != nullptr) value = hn::Add(value, hn::Load(d, bias + v * lanes));
        if (residual != nullptr) value = hn::Add(value, hn::Load(d, residual + place + v * lanes));
        hn::Store(value, d, results + v * lanes);
      }
    }
  }
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(mix_vectors);
HWY_EXPORT(add_result_vectors);

void mix(Shares const& shares, Index const (&counts)[3], Walk<float const> const& from, Walk<float> const& to) {
  HWY_DYNAMIC_DISPATCH(mix_vectors)(shares, counts, from, to);
}

void add_results(Index const (&counts)[3], Walk<float const> const& from, float const* bias, float const* residual,
                 Walk<float> const& to) {
  HWY_DYNAMIC_DISPATCH(add_result_vectors)(counts, from, bias, residual, to);
}

}  // namespace shardops::simd
#endif
