#pragma once

// What the host's kernels share. All their products are simd::PanelProduct.

#include "shardops/exec/host.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/nn/vae/host/mix_simd.hpp"
#include "shardops/nn/vae/kernels.hpp"

namespace shardops::vae {

inline Index float_lanes() { return greater<Index>(simd::vector_bytes() / Index{sizeof(float)}, 1); }

/// How many rows of `floats` values each fill half of the level-2 cache, as a multiple of any micro-kernel's rows.
inline Index rows_in_cache(Index floats, Index least, Index most) {
  return clamped(level2_cache_bytes() * 5 / 8 / (floats * Index{sizeof(float)}) / 12 * 12, least, most);
}

std::unique_ptr<Convolution> host_winograd(Kernels const& kernels, ConvProblem const& problem);
/// For a side of 1.
std::unique_ptr<Convolution> host_linear(Kernels const& kernels, ConvProblem const& problem);
std::unique_ptr<Attention> host_attention(Kernels const& kernels, AttentionProblem const& problem);

}  // namespace shardops::vae
