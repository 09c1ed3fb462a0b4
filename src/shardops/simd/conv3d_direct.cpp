#include "shardops/simd/conv3d_direct.hpp"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/simd/conv3d_direct.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The sums of a tile take three quarters of the registers.
constexpr int panel = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
constexpr int tile_vectors = 3;

/// Each call sums from zero, so that a long sum is taken in two levels.
template <int Outputs, int Vectors, class R>
HWY_NOINLINE void apply_tile(Stencil<R> const& stencil, R const* x, R const* weights, R* sums) {
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> tile[Outputs][Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < Outputs * Vectors; ++i) tile[i / Vectors][i % Vectors] = hn::Zero(d);
  Index const* offset = stencil.offsets;
  Index const* const end = offset + stencil.depth;
  do {
    hn::Vec<decltype(d)> values[Vectors];
    HWY_UNROLL(3)
    for (int v = 0; v < Vectors; ++v) values[v] = hn::LoadU(d, x + *offset + v * lanes);
    HWY_UNROLL(8)
    for (int o = 0; o < Outputs; ++o) {
      auto const weight = hn::Set(d, weights[o]);
      HWY_UNROLL(3)
      for (int v = 0; v < Vectors; ++v) tile[o][v] = hn::MulAdd(weight, values[v], tile[o][v]);
    }
    weights += Outputs;
  } while (++offset < end);
  Index const pitch = stencil.sums_pitch;
  bool const accumulate = stencil.accumulate;
  HWY_UNROLL(24)
  for (int i = 0; i < Outputs * Vectors; ++i) {
    R* const to = sums + i / Vectors * pitch + i % Vectors * lanes;
    auto const sum = tile[i / Vectors][i % Vectors];
    hn::Store(accumulate ? hn::Add(sum, hn::Load(d, to)) : sum, d, to);
  }
}

/// Every output at the positions from `first`, whose inputs stay in the level-1 cache meanwhile.
template <int Outputs, int Vectors, class R>
void apply_panels(Stencil<R> const& stencil, Index first, Index output) {
  for (; output + Outputs <= stencil.outputs; output += Outputs) {
    apply_tile<Outputs, Vectors>(stencil, stencil.x + first, stencil.weights + output * stencil.depth,
                                 stencil.sums + output * stencil.sums_pitch + first);
  }
  if constexpr (Outputs > 1) {
    if (output < stencil.outputs) apply_panels<Outputs - 1, Vectors>(stencil, first, output);
  }
}

template <class R>
void apply(Stencil<R> const& stencil) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  for (Index done = 0; done < stencil.vectors;) {
    Index const left = stencil.vectors - done;
    Index const taken = left == 4 ? 2 : lesser<Index>(left, tile_vectors);  // a lone vector is slow
    if (taken == 3) apply_panels<panel, 3>(stencil, done * lanes, 0);
    if (taken == 2) apply_panels<panel, 2>(stencil, done * lanes, 0);
    if (taken == 1) apply_panels<panel, 1>(stencil, done * lanes, 0);
    done += taken;
  }
}

}  // namespace

std::tuple<DirectKernel<float>, DirectKernel<double>> all_direct_kernels() {
  return {{panel, apply<float>}, {panel, apply<double>}};
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_direct_kernels);

template <class R>
DirectKernel<R> direct_kernel() {
  return std::get<DirectKernel<R>>(HWY_DYNAMIC_DISPATCH(all_direct_kernels)());
}

template DirectKernel<float> direct_kernel();
template DirectKernel<double> direct_kernel();

}  // namespace shardops::simd
#endif
