#pragma once

#include <cstdint>

#if defined(__CUDACC__) || defined(__HIPCC__)
/// Marks arithmetic that host code and device kernels share, in headers that do not include Kokkos.
#define SHARDOPS_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define SHARDOPS_HOST_DEVICE
#endif

namespace shardops {

/// Every size, offset, id and label.
using Index = std::int64_t;

/// For a >= 0 and b > 0.
SHARDOPS_HOST_DEVICE constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b > 0 ? 1 : 0); }
SHARDOPS_HOST_DEVICE constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

// std::min and its kin cannot be called in device code.
template <class T>
SHARDOPS_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
SHARDOPS_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
SHARDOPS_HOST_DEVICE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

/// The indices from `begin` up to, but without, `end`.
struct Range {
  Index begin = 0;
  Index end = 0;

  SHARDOPS_HOST_DEVICE constexpr Index size() const { return end - begin; }
  SHARDOPS_HOST_DEVICE constexpr bool empty() const { return end <= begin; }
  SHARDOPS_HOST_DEVICE constexpr bool contains(Index i) const { return begin <= i && i < end; }
  friend constexpr bool operator==(Range a, Range b) { return a.begin == b.begin && a.end == b.end; }
  friend constexpr bool operator!=(Range a, Range b) { return !(a == b); }
};

/// Has size 0 where the two do not meet.
SHARDOPS_HOST_DEVICE constexpr Range intersect(Range a, Range b) {
  Index const begin = greater(a.begin, b.begin);
  return {begin, greater(begin, lesser(a.end, b.end))};
}

/// Part `part` of `size` indices cut into `parts`; the first `size % parts` parts have one more.
SHARDOPS_HOST_DEVICE constexpr Range even_part(Index size, Index parts, Index part) {
  Index const begin = part * (size / parts) + lesser(part, size % parts);
  return {begin, begin + size / parts + (part < size % parts ? 1 : 0)};
}

}  // namespace shardops
