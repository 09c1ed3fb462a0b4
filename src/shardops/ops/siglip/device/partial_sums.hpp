#pragma once

#include "shardops/core/function_ref.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/ops/siglip/device/gradients.hpp"

namespace shardops::siglip {

template <class T>
void clear_gradients(Space const& space, Pairs<T> const& pairs) {
  zero_bytes(space, pairs.grad_image.data(), static_cast<Index>(pairs.grad_image.size() * sizeof(Real<T>)));
  zero_bytes(space, pairs.grad_text.data(), static_cast<Index>(pairs.grad_text.size() * sizeof(Real<T>)));
}

/// A kernel adds to a gradient tile after tile, and a thousand like terms drift by 2e-5 in float32. So this calls
/// `work` on blocks of pairs whose gradients start from zero in `partial` [2, a block's side, features], and adds
/// those.
template <class T>
void with_partial_sums(Space const& space, Pairs<T> const& pairs, Out<Real<T>, 3> partial,
                       FunctionRef<void(Pairs<T> const&)> work) {
  using R = Real<T>;
  if (partial.size() == 0) return work(pairs);
  for_pieces(pairs.images(), side(partial, 1), [&](Range images) {
    for_pieces(pairs.texts(), side(partial, 1), [&](Range texts) {
      Pairs<T> block = pairs.part(images, texts);
      block.grad_image = Kokkos::subview(partial, 0, span({0, images.size()}), Kokkos::ALL());
      block.grad_text = Kokkos::subview(partial, 1, span({0, texts.size()}), Kokkos::ALL());
      clear_gradients(space, block);
      work(block);
      add_rows<R>(space, rows_of(pairs.grad_image, images), block.grad_image);
      add_rows<R>(space, rows_of(pairs.grad_text, texts), block.grad_text);
    });
  });
}

}  // namespace shardops::siglip
