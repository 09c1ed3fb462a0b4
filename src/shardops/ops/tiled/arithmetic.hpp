#pragma once

// The arithmetic of blending, which host and device kernels share.

#include <cmath>
#include <cstdint>

#include "shardops/core/element.hpp"

namespace shardops::tiled {

/// The spare values after each strip and each row of a table, so that kernels may read whole vectors.
constexpr Index row_padding = 16;

/// Exact where a and b are equal.
template <class R>
SHARDOPS_HOST_DEVICE R mix(R a, R b, R share) {
  return a + (b - a) * share;
}

/// To the nearest bfloat16.
SHARDOPS_HOST_DEVICE inline float coarsened(double value) { return bfloat16(value); }
SHARDOPS_HOST_DEVICE inline float coarsened(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.0F));
  return __uint_as_float(pair);
#else
  return bfloat16(value);
#endif
}

/// A finished sample as a video of that type holds it. Bytes span -1 to 1, and a NaN is black.
template <class Video, class R>
SHARDOPS_HOST_DEVICE Video video_sample(R value) {
  if constexpr (std::is_same_v<Video, std::uint8_t>) {
    // No compiler fuses a sum into the product after it, so scalar and vector code agree to the bit.
    R const level = (value + 1) * R{127.5};
    return static_cast<Video>(std::rint(level > 0 ? lesser<R>(level, 255) : R{0}));
  } else {
    return static_cast<Video>(value);
  }
}

/// Calls `visit` with a value of the type that an `output_type` names.
template <class Visit>
decltype(auto) visit_video_type(Element element, Visit const& visit) {
  if (element == Element::uint8) return visit(std::uint8_t{});
  return visit_real(element, visit);
}

/// One step of the reference blend. With `rounds` it has PyTorch's bfloat16 arithmetic, but leaves the sum for the
/// next step, or the store, to round.
template <class R>
SHARDOPS_HOST_DEVICE R cross_faded(R own, R previous, R rise, R fall, bool rounds) {
  if (!rounds) return own * rise + previous * fall;
  return coarsened(coarsened(own) * static_cast<float>(rise)) +
         coarsened(coarsened(previous) * static_cast<float>(fall));
}

/// A mean of values that weigh `total` with this one, which weighs `weight`. It keeps a constant exactly.
template <class R>
SHARDOPS_HOST_DEVICE R running_mean(R mean, R value, R weight, R total) {
  return weight > 0 ? mix(mean, value, weight / total) : mean;
}

}  // namespace shardops::tiled
