#include "shardops/io/read/decode.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>

namespace shardops::io {
namespace {

struct Float16 {
  std::uint16_t bits;

  /// Has no branches, so that loops over it vectorize.
  operator float() const {
    std::int32_t const magnitude = bits & 0x7fff;
    std::int32_t const rebiased = (magnitude << 13) + (112 << 23) + (-std::int32_t{magnitude >= 0x7c00} & (112 << 23));
    float const small = static_cast<float>(magnitude) * 0x1p-24F;
    std::int32_t subnormal = 0;
    std::memcpy(&subnormal, &small, sizeof small);
    std::int32_t const is_subnormal = -std::int32_t{magnitude < 0x400};
    std::uint32_t const wide = (subnormal & is_subnormal) | (rebiased & ~is_subnormal) | (bits & 0x8000U) << 16;
    float value = 0;
    std::memcpy(&value, &wide, sizeof value);
    return value;
  }
};

/// The built-in type that holds every value of a stored one.
template <class Stored>
using Plain = std::conditional_t<std::is_class_v<Stored>, float, Stored>;

template <class Visit>
decltype(auto) visit_number(Number number, Visit const& visit) {
  // clang-format off
  switch (number) {
    case Number::int8: return visit(std::int8_t{});
    case Number::uint8: return visit(std::uint8_t{});
    case Number::int16: return visit(std::int16_t{});
    case Number::uint16: return visit(std::uint16_t{});
    case Number::int32: return visit(std::int32_t{});
    case Number::uint32: return visit(std::uint32_t{});
    case Number::int64: return visit(std::int64_t{});
    case Number::uint64: return visit(std::uint64_t{});
    case Number::float16: return visit(Float16{});
    case Number::bfloat16: return visit(bfloat16{});
    case Number::float32: return visit(0.0F);
    case Number::float64: return visit(0.0);
    default: return visit(0.0L);
  }
  // clang-format on
}

template <class Word, class Swap>
void swap_words(std::byte* data, Index count, Swap const& swap) {
  for (Index i = 0; i < count; ++i) {
    Word word = 0;
    std::memcpy(&word, data + i * sizeof word, sizeof word);
    word = swap(word);
    std::memcpy(data + i * sizeof word, &word, sizeof word);
  }
}

void swap_bytes(void* stored, Index count, std::size_t bytes) {
  auto* const data = static_cast<std::byte*>(stored);
  if (bytes == 2) swap_words<std::uint16_t>(data, count, [](std::uint16_t word) { return __builtin_bswap16(word); });
  if (bytes == 4) swap_words<std::uint32_t>(data, count, [](std::uint32_t word) { return __builtin_bswap32(word); });
  if (bytes == 8) swap_words<std::uint64_t>(data, count, [](std::uint64_t word) { return __builtin_bswap64(word); });
}

template <class T, class Value>
T rounded(Value value) {
  if constexpr (!std::is_same_v<T, bfloat16>) {
    return static_cast<T>(value);
  } else if constexpr (std::numeric_limits<Value>::digits <= std::numeric_limits<float>::digits) {
    return bfloat16(static_cast<float>(value));
  } else {
    return bfloat16(static_cast<double>(value));
  }
}

template <class Stored>
long double unpacked(Stored stored, Packing const& packing) {
  Plain<Stored> const value = stored;
  if (packing.scales()) return packing.unpacked(static_cast<double>(value));
  return value;
}

/// What marks a missing value among the stored ones. Files often give it in a wider type than the data has.
template <class Stored>
std::optional<Plain<Stored>> stored_mark(long double mark) {
  if constexpr (std::is_integral_v<Stored>) {
    using Limits = std::numeric_limits<Stored>;
    if (mark != std::floor(mark) || mark < Limits::min() || mark > Limits::max()) return std::nullopt;
  }
  if constexpr (std::is_same_v<Stored, bfloat16>) return rounded<bfloat16>(mark);
  if constexpr (std::is_same_v<Stored, Float16>) {
    if (std::isinf(mark) || mark == 0) return static_cast<float>(mark);
    long double const step = std::ldexp(1.0L, greater(std::ilogb(mark), -14) - 10);
    return static_cast<float>(std::nearbyint(mark / step) * step);
  }
  return static_cast<Plain<Stored>>(mark);
}

template <class Stored, class T>
void mask(Stored const* stored, Index count, Packing const& packing, T* values) {
  auto const mask_where = [=](auto const& is_missing, std::optional<long double> mark) {
    auto const found = mark ? stored_mark<Stored>(*mark) : std::nullopt;
    if (!found) return;
    Plain<Stored> const bound = *found;
    // Most pieces have none, and looking is quicker than writing.
    int any = 0;
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) any |= -int{is_missing(Plain<Stored>{stored[i]}, bound)};
    if (any == 0) return;
    T const not_a_number = rounded<T>(std::numeric_limits<float>::quiet_NaN());
    for (Index i = 0; i < count; ++i)
      values[i] = is_missing(Plain<Stored>{stored[i]}, bound) ? not_a_number : values[i];
  };
  for (long double const mark : packing.missing) mask_where(std::equal_to<>(), mark);
  if (packing.masks_fill) mask_where(std::equal_to<>(), packing.fill);
  mask_where(std::less<>(), packing.valid_min);
  mask_where(std::greater<>(), packing.valid_max);
}

template <class Stored, class T>
std::optional<Misfit> find_overflow(Stored const* stored, Index count, Packing const& packing, T const* values) {
  auto const is_infinite = [](Real<T> value) { return std::fabs(value) > std::numeric_limits<Real<T>>::max(); };
  int any = 0;
  for (Index i = 0; i < count; ++i) any |= int{is_infinite(values[i])};
  for (Index i = 0; any != 0 && i < count; ++i) {
    if (is_infinite(values[i]) && std::isfinite(unpacked(stored[i], packing))) {
      return Misfit{i, unpacked(stored[i], packing)};
    }
  }
  return std::nullopt;
}

template <class Stored, class T>
std::optional<Misfit> convert(Stored const* stored, Index count, Packing const& packing, T* values) {
  if (packing.scales()) {
    Scaling const scaling = packing;  // a copy, which `values` cannot overlap
    for (Index i = 0; i < count; ++i) {
      values[i] = rounded<T>(scaling.unpacked(static_cast<double>(Plain<Stored>{stored[i]})));
    }
  } else if (static_cast<void const*>(stored) != values) {
    for (Index i = 0; i < count; ++i) values[i] = rounded<T>(Plain<Stored>{stored[i]});
  }
  mask(stored, count, packing, values);
  bool const narrows = std::is_floating_point_v<Stored> && sizeof(Stored) > sizeof(T);
  return narrows || packing.scales() ? find_overflow(stored, count, packing, values) : std::nullopt;
}

template <class Stored>
std::optional<Misfit> convert(Stored const* stored, Index count, Packing const& packing, Index* values) {
  if constexpr (std::is_integral_v<Stored> && !std::is_same_v<Stored, std::uint64_t>) {
    if (!packing.scales()) {
      if (static_cast<void const*>(stored) != values) std::copy_n(stored, count, values);
      return std::nullopt;
    }
  }
  for (Index i = 0; i < count; ++i) {
    long double const value = unpacked(stored[i], packing);
    if (!(value >= -0x1p63L && value < 0x1p63L)) return Misfit{i, value};
    values[i] = static_cast<Index>(value);
    if (values[i] != value) return Misfit{i, value};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Misfit> decode(Encoding const& encoding, void* stored, Index count, Element element, void* values) {
  return visit_number(encoding.number, [&](auto number) {
    if (encoding.swapped) swap_bytes(stored, count, sizeof number);
    return visit_element(element, [&](auto value) {
      return convert(static_cast<decltype(number) const*>(stored), count, encoding.packing,
                     static_cast<decltype(value)*>(values));
    });
  });
}

}  // namespace shardops::io
