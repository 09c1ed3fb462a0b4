#pragma once

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/conv3d/device/common.hpp"

namespace shardops::conv3d {

/// `columns` is [channel, tap, batch, T, H, W].
template <class T>
void im2col(Space const& space, Operands<T> const& operands, Out<T, 6> columns) {
  for_each(
      space, "shardops::conv3d::im2col", grid_over(side(columns, 0), operands.patch),
      KOKKOS_LAMBDA(Index channel, Index b, Index t, Index h, Index w) {
        Index tap = 0;
        operands.for_each_tap(
            channel, position_in(operands.patch, b, t, h, w),
            [&](Index /*kt*/, Index /*kh*/, Index /*kw*/, T value) { columns(channel, tap++, b, t, h, w) = value; });
      });
}

template <class T>
void multiply_columns(Space const& space, Product<T, Real<T>> const& product, Batch const& batch, bool tf32) {
  if constexpr (std::is_same_v<T, float>) {
    if (tf32) return gemm_tf32(space, product, batch);
  }
  gemm<T>(space, product, batch);
}

}  // namespace shardops::conv3d
