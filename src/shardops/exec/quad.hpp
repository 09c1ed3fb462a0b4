#pragma once

#include "shardops/core/index.hpp"

namespace shardops {

/// Four neighbouring values, which a GPU thread loads or stores with one instruction.
template <class T>
struct alignas(4 * sizeof(T)) Quad {
  T values[4];

  SHARDOPS_HOST_DEVICE T& operator[](int i) { return values[i]; }
  SHARDOPS_HOST_DEVICE T const& operator[](int i) const { return values[i]; }
};

}  // namespace shardops
