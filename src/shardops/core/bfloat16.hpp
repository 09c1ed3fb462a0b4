#pragma once

#include <cstdint>

#include "shardops/core/index.hpp"

namespace shardops {

/// The upper half of a float32. Kokkos's own bhalf_t takes four bytes on hosts.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;

  /// Rounds to nearest, ties to even.
  SHARDOPS_HOST_DEVICE explicit bfloat16(float value) : bits(rounded(bits_of(value))) {}

  /// Rounds once: going through the nearest float32 would round twice.
  SHARDOPS_HOST_DEVICE explicit bfloat16(double value) : bits(rounded(bits_rounded_to_odd(value))) {}

  SHARDOPS_HOST_DEVICE operator float() const {
    std::uint32_t const wide = std::uint32_t{bits} << 16;
    float value = 0;
    __builtin_memcpy(&value, &wide, sizeof value);
    return value;
  }

 private:
  SHARDOPS_HOST_DEVICE static std::uint32_t bits_of(float value) {
    std::uint32_t wide = 0;
    __builtin_memcpy(&wide, &value, sizeof wide);
    return wide;
  }

  SHARDOPS_HOST_DEVICE static std::uint32_t bits_rounded_to_odd(double value) {
    double const nearest = static_cast<float>(value);
    std::uint32_t const wide = bits_of(static_cast<float>(value));
    if (!(nearest < value || nearest > value)) return wide;
    bool const grew = value > 0 ? nearest > value : nearest < value;
    return (grew ? wide - 1 : wide) | 1U;
  }

  SHARDOPS_HOST_DEVICE static std::uint16_t rounded(std::uint32_t wide) {
    bool const is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    return static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
};

}  // namespace shardops
