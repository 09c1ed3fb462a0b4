#pragma once

#include <cstdint>

#include "shardops/core/index.hpp"

namespace shardops {

/// IEEE 754's binary16, as a factor for tensor cores. It has 11 significant bits, is normal from 2^-14, and overflows
/// past 65504, so scale what goes into it.
struct float16 {
  std::uint16_t bits;

  float16() = default;

  /// Rounds to nearest, ties to even.
  SHARDOPS_HOST_DEVICE explicit float16(float value) : bits(rounded(value)) {}

  SHARDOPS_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    std::uint32_t const magnitude = bits & 0x7fffU;
    float const value = magnitude < 0x400U    ? static_cast<float>(magnitude) * 0x1p-24F
                        : magnitude < 0x7c00U ? from_bits((magnitude << 13) + (112U << 23))
                                              : from_bits((magnitude << 13) | 0x7f800000U);
    return (bits & 0x8000U) != 0 ? -value : value;
#endif
  }

 private:
  SHARDOPS_HOST_DEVICE static float from_bits(std::uint32_t wide) {
    float value = 0;
    __builtin_memcpy(&value, &wide, sizeof value);
    return value;
  }

  SHARDOPS_HOST_DEVICE static std::uint16_t rounded(float value) {
#ifdef __CUDA_ARCH__
    std::uint16_t narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
    return narrow;
#else
    std::uint32_t wide = 0;
    __builtin_memcpy(&wide, &value, sizeof wide);
    std::uint32_t const sign = (wide >> 16) & 0x8000U;
    wide &= 0x7fffffffU;
    std::uint32_t narrow = 0;
    if (wide >= 143U << 23) {
      narrow = wide > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (wide >= 113U << 23) {
      narrow = (wide - (112U << 23) + 0xfffU + ((wide >> 13) & 1U)) >> 13;
    } else {
      // The last bit of a float32 near 1/2 is worth 2^-24, as is that of a subnormal.
      float const shifted = from_bits(wide) + 0.5F;
      __builtin_memcpy(&narrow, &shifted, sizeof narrow);
      narrow &= 0x7ffU;
    }
    return static_cast<std::uint16_t>(sign | narrow);
#endif
  }
};

}  // namespace shardops
