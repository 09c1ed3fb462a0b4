#pragma once

#include "shardops/core/function_ref.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/ops/siglip/device/gradients.hpp"

namespace shardops::siglip {

/// A kernel adds to a gradient tile after tile, and a thousand like terms drift by 2e-5 in float32. So this calls
/// `work` on blocks of pairs whose gradients start from zero in `partial` [2, a block's side, features], and adds
/// those.
template <class T>
void with_partial_sums(Space const& space, Pairs<T> const& pairs, Out<Real<T>, 3> partial,
                       FunctionRef<void(Pairs<T> const&)> work) {
  using R = Real<T>;
  if (partial.size() == 0) return work(pairs);
  auto const zeros = [&](int which, Index rows) {
    Out<R, 2> sums = Kokkos::subview(partial, which, span({0, rows}), Kokkos::ALL());
    zero_bytes(space, sums.data(), static_cast<Index>(sums.size() * sizeof(R)));
    return sums;
  };
  for_pieces(pairs.images(), side(partial, 1), [&](Range images) {
    for_pieces(pairs.texts(), side(partial, 1), [&](Range texts) {
      Pairs<T> block = pairs.part(images, texts);
      block.grad_image = zeros(0, images.size());
      block.grad_text = zeros(1, texts.size());
      work(block);
      add_rows<R>(space, rows_of(pairs.grad_image, images), block.grad_image);
      add_rows<R>(space, rows_of(pairs.grad_text, texts), block.grad_text);
    });
  });
}

}  // namespace shardops::siglip
