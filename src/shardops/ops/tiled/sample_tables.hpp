#pragma once

// The tables and the arithmetic that the simd and team kernels of tiled decoding share.

#include <cstdint>

#include "shardops/core/element.hpp"

namespace shardops::simd {

/// For each sample along an axis of the video, the two latents that it lies between, and the share of the second.
template <class R>
struct Taps {
  std::int32_t const* low = nullptr;
  std::int32_t const* high = nullptr;
  R const* share = nullptr;
};

/// One axis of a trilinear video. The seamless blend needs only `own`.
template <class R>
struct TrilinearAxis {
  /// Whether the sample is faded in from the tile before.
  SHARDOPS_HOST_DEVICE bool fades(Index sample) const { return fall != nullptr && fall[sample] > 0; }

  Taps<R> own;
  Taps<R> previous;
  R const* rise = nullptr;
  R const* fall = nullptr;
};

/// All that a sample of a trilinear video depends on, but for z's values.
template <class R>
struct TrilinearTables {
  TrilinearAxis<R> t, h, w;
  Index latent_height = 0;
  Index latent_width = 0;
  Index width = 0;
  bool rounds = false;
};

/// Exact where a and b are equal.
template <class R>
SHARDOPS_HOST_DEVICE R mix(R a, R b, R share) {
  return a + (b - a) * share;
}

/// One step of the reference blend. With `rounds` it has PyTorch's bfloat16 arithmetic, but leaves the sum for the
/// next step, or the store, to round.
template <class R>
SHARDOPS_HOST_DEVICE R cross_faded(R own, R previous, R rise, R fall, bool rounds) {
  if (!rounds) return own * rise + previous * fall;
  return float{bfloat16(bfloat16(own) * static_cast<float>(rise))} +
         float{bfloat16(bfloat16(previous) * static_cast<float>(fall))};
}

/// A mean of values that weigh `total` with this one, which weighs `weight`. It keeps a constant exactly.
template <class R>
SHARDOPS_HOST_DEVICE R running_mean(R mean, R value, R weight, R total) {
  return weight > 0 ? mix(mean, value, weight / total) : mean;
}

template <class R>
SHARDOPS_HOST_DEVICE void store_as(Element element, void* video, Index i, R value) {
  if (element == Element::bfloat16) {
    static_cast<bfloat16*>(video)[i] = bfloat16(value);
  } else if (element == Element::float32) {
    static_cast<float*>(video)[i] = static_cast<float>(value);
  } else {
    static_cast<double*>(video)[i] = value;
  }
}

}  // namespace shardops::simd
