#pragma once

// From a tile's dot products to its loss, and to gradients by the logits that tensor cores can multiply.

#include "shardops/core/float16.hpp"
#include "shardops/exec/octets.hpp"
#include "shardops/ops/siglip/kernel.hpp"

namespace shardops::siglip {

/// What tensor cores get in place of T.
template <class T>
using Narrow = std::conditional_t<std::is_same_v<T, bfloat16>, bfloat16, float16>;

/// In float16, a gradient by a logit is `high_gain` times too large, which takes 1 to the top of the range. What it
/// loses in rounding goes into a second part, `low_gain` times larger again. That leaves 22 bits, or an error of 2^-51.
constexpr float high_gain = 0x1p15F;
constexpr float low_gain = 0x1p11F;

/// One thread's sums over at most 64 pairs.
struct ShortSums {
  float twice_linear = 0;
  /// The product of all 1 + exp(-|logit|), less 1. One logarithm serves them all.
  float product = 0;
  float grad_bias = 0;
  float grad_scale = 0;

  KOKKOS_FORCEINLINE_FUNCTION PairSums total() const {
    return {twice_linear / 2 + log1pf(product), grad_bias, grad_scale};
  }
};

/// For x <= 0. On a GPU these two are one instruction each, and right to 2^-22.
KOKKOS_FORCEINLINE_FUNCTION float quick_exp(float x) {
#ifdef __CUDA_ARCH__
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504F));
  return result;
#else
  return expf(x);
#endif
}

KOKKOS_FORCEINLINE_FUNCTION float quick_inverse(float x) {
#ifdef __CUDA_ARCH__
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
#else
  return 1 / x;
#endif
}

/// The pairs of a tile that do not match.
template <class N>
struct TileTerms {
  int images;
  int texts;
  /// As in Pairs.
  int diagonal;
  float scale;
  float bias;
  /// Empty, or [1, images] and [1, texts].
  In<float, 2> image_scales;
  In<float, 2> text_scales;
  /// [parts, images, texts and padding]; 0 for a matching pair. Without gradients it has no parts.
  Out<N, 3> grad_logits;

  KOKKOS_FORCEINLINE_FUNCTION bool has_gradients() const { return side(grad_logits, 0) > 0; }
  KOKKOS_FORCEINLINE_FUNCTION bool has_scales() const {
    return std::is_same_v<N, bfloat16> && side(image_scales, 1) > 0;
  }

  /// Whether the block of `rows` by `columns` at (i, j) has no scales, lies within the tile, and holds no match.
  KOKKOS_FORCEINLINE_FUNCTION bool is_plain(int i, int j, int rows, int columns) const {
    return !has_scales() && i + rows <= images && j + columns <= texts &&
           (i + diagonal + rows <= j || i + diagonal >= j + columns);
  }

  KOKKOS_FORCEINLINE_FUNCTION float image_scale(int i) const {
    return has_scales() && i < images ? image_scales(0, i) : 1;
  }

  KOKKOS_FORCEINLINE_FUNCTION Octet<float> text_scales_at(int j) const {
    return has_scales() && j < texts ? load_octet(text_scales, 0, j) : Octet<float>{{1, 1, 1, 1, 1, 1, 1, 1}};
  }

  /// Image i with the texts from j on, which may lie beyond the tile unless `Plain`. A logit that is not finite spoils
  /// the loss.
  template <bool Gradients, bool Plain>
  KOKKOS_FORCEINLINE_FUNCTION void add(int i, int j, Octet<float> const& dots, float row_scale,
                                       Octet<float> const& column_scales, ShortSums& sums) const {
    int const inside = i < images ? texts - j : 0;
    int const match = i + diagonal - j;
    Octet<float> gradients;
    for (int k = 0; k < octet; ++k) {
      bool const counts = Plain || (k < inside && k != match);
      float const scales = Plain || std::is_same_v<N, float16> ? 1 : row_scale * column_scales[k];
      float const dot = counts ? dots[k] * scales : 0;
      float const logit = counts ? scale * dot + bias : -1000;
      float const e = quick_exp(-fabsf(logit));
      sums.twice_linear += logit + fabsf(logit);
      sums.product = sums.product * e + (sums.product + e);
      if (!Gradients) continue;
      float const sigmoid = (logit < 0 ? e : 1) * quick_inverse(1 + e);
      sums.grad_bias += sigmoid;
      sums.grad_scale += sigmoid * dot;
      gradients[k] = sigmoid * scales;
    }
    if (Gradients && (Plain || inside > 0)) store(i, j, gradients);
  }

  KOKKOS_FORCEINLINE_FUNCTION void store(int i, int j, Octet<float> const& gradients) const {
    Octet<N> high;
    if constexpr (std::is_same_v<N, float16>) {
      Octet<N> low;
      for (int k = 0; k < octet; ++k) {
        high[k] = N(gradients[k] * high_gain);
        low[k] = N((gradients[k] * high_gain - high[k]) * low_gain);
      }
      store_aligned_octet(&grad_logits(1, i, j), low);
    } else {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
      unsigned words[octet / 2];
      for (int k = 0; k < octet; k += 2) {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(words[k / 2]) : "f"(gradients[k + 1]), "f"(gradients[k]));
      }
      __builtin_memcpy(&high, words, sizeof high);
#else
      for (int k = 0; k < octet; ++k) high[k] = N(gradients[k]);
#endif
    }
    store_aligned_octet(&grad_logits(0, i, j), high);
  }
};

/// Teams and warps add to places of their own among this many: no atomics, so that runs agree to the bit.
constexpr Index sum_places = 2048;

/// Adds the terms of `dots`, which is [images, texts and padding].
template <class N>
void add_terms(Space const& space, TileTerms<N> const& terms, In<float, 2> dots, Out<PairSums, 1> places);

/// Adds the terms of the matching pairs, from dot products of their own. Those are the largest, and tensor cores would
/// make them all a little too small.
template <class T>
void add_matches(Space const& space, Pairs<T> const& pairs, Logits const& logits, Out<PairSums, 1> places);

/// Sums each row of `places`, and leaves zeros there.
void collect_sums(Space const& space, Out<PairSums, 2> places, Out<PairSums, 1> totals);

}  // namespace shardops::siglip
