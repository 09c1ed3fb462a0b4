#pragma once

#include "shardops/exec/space.hpp"

namespace shardops {

/// Memory in `Memory`, seen as a tensor of a shape that has `Rank` sides.
template <int Rank, class T>
Out<T, Rank> shaped_view(T* data, Shape const& shape) {
  Kokkos::LayoutRight layout;
  for (int axis = 0; axis < Rank; ++axis) layout.dimension[axis] = static_cast<std::size_t>(shape.at(axis));
  return Out<T, Rank>(data, layout);
}

}  // namespace shardops
