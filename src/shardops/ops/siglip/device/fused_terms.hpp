#pragma once

#include "shardops/ops/siglip/device/tile_terms.hpp"

namespace shardops::siglip {

/// Whether this build has `add_fused_terms`, which takes CUDA and compute capability 8.0.
bool has_fused_terms();

/// As a GEMM and `add_terms`, but the dot products never leave the registers. Every row of `image` and `text` must
/// begin at a multiple of 16 bytes.
template <class N>
void add_fused_terms(Space const& space, TileTerms<N> const& terms, In<N, 2> image, In<N, 2> text,
                     Out<PairSums, 1> places);

}  // namespace shardops::siglip
