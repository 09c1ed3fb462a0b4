#pragma once

// What the two forms of the kernels share.

#include <cmath>
#include <optional>

#include "shardops/core/element.hpp"
#include "shardops/core/matrix.hpp"
#include "shardops/ops/siglip/host/terms_simd.hpp"

namespace shardops::siglip {

using simd::PairSums;

struct Logits {
  double scale = 0;
  double bias = 0;
  /// scale / N, which turns a pair's slope into the gradient of the loss by its dot product.
  double gradient_factor = 0;
};

/// Every pair of some images and some texts. Their gradients are added to, and are null where none is wanted.
template <class T>
struct Block {
  Matrix<T const> image;
  Matrix<T const> text;
  Matrix<Real<T>> grad_image;
  Matrix<Real<T>> grad_text;
  /// Image i matches text i + *diagonal.
  std::optional<Index> diagonal;

  bool has_gradients() const { return grad_image.data != nullptr; }

  Block part(Range images, Range texts) const {
    Block result{image.block(images), text.block(texts), {}, {}, {}};
    if (has_gradients()) {
      result.grad_image = grad_image.block(images);
      result.grad_text = grad_text.block(texts);
    }
    if (diagonal) result.diagonal = *diagonal + images.begin - texts.begin;
    return result;
  }
};

template <class R>
struct PairTerm {
  R loss;
  R slope;
};

/// Neither overflows nor cancels, whatever the logit. One that is not finite spoils the loss.
template <class R>
SHARDOPS_HOST_DEVICE PairTerm<R> pair_term(R logit, bool matches) {
  R const against = matches ? -logit : logit;
  R const size = fabs(against);
  R const e = exp(-size);
  R const slope = (against < 0 ? e : 1) / (1 + e);
  return {(against + size) / 2 + static_cast<R>(log1p(e)), matches ? -slope : slope};
}

/// One value of a unit row; 0 in a zero row.
template <class T>
SHARDOPS_HOST_DEVICE double unit_value(T value, double length) {
  return length > 0 ? static_cast<Real<T>>(value) / length : 0;
}

/// Normalising forgets a row's length, so its gradient loses its part `along` the row.
template <class T>
SHARDOPS_HOST_DEVICE Real<T> gradient_before_normalize(Real<T> gradient, T value, double length, double along) {
  return length > 0 ? static_cast<Real<T>>((gradient - along * unit_value(value, length)) / length) : 0;
}

}  // namespace shardops::siglip
