#pragma once

#include "shardops/core/function_ref.hpp"
#include "shardops/core/shape.hpp"

namespace shardops::run {

/// Cuts `box` into boxes of at most `most` elements, which follow each other in its row-major order.
inline void for_each_piece(Box box, Index most, FunctionRef<void(Box const&)> visit, std::size_t axis = 0) {
  Index const size = volume(box);
  if (size == 0) return;
  if (size <= most) return visit(box);
  Range const range = box[axis];
  Index const step = greater<Index>(1, most / (size / range.size()));
  for (Index first = range.begin; first < range.end; first += step) {
    box[axis] = {first, lesser(first + step, range.end)};
    for_each_piece(box, most, visit, axis + 1);
  }
}

}  // namespace shardops::run
