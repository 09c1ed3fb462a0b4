#pragma once

#include <cstdint>

namespace shardops::io {

/// Output number `position` of the SplitMix64 generator (Steele, Lea and Flood, 2014) that starts at `state`.
constexpr std::uint64_t split_mix(std::uint64_t state, std::uint64_t position) {
  std::uint64_t bits = state + (position + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

}  // namespace shardops::io
