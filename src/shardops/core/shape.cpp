#include "shardops/core/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops {

Index checked_product(Index a, Index b) {
  Index product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    throw InputError(fmt::format("a size of {} x {} overflows 64 bits: no memory could hold it", a, b));
  }
  return product;
}

Index checked_sum(Index a, Index b) {
  Index sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    throw InputError(fmt::format("a size of {} + {} overflows 64 bits: no memory could hold it", a, b));
  }
  return sum;
}

Index volume(Shape const& shape) {
  Index count = 1;
  bool empty = false;
  // The other sides of an empty tensor must fit too, as strides are made of them.
  for (Index const side : shape) {
    empty = empty || side == 0;
    if (__builtin_mul_overflow(count, std::max<Index>(side, 1), &count)) {
      throw InputError(fmt::format("the shape {} overflows 64 bits: no memory could hold it", to_string(shape)));
    }
  }
  return empty ? 0 : count;
}

Index volume(Box const& box) {
  Index count = 1;
  for (Range const range : box) count = checked_product(count, range.size());
  return count;
}

Index volume(std::vector<Box> const& boxes) {
  Index count = 0;
  for (Box const& box : boxes) count = checked_sum(count, volume(box));
  return count;
}

Box whole(Shape const& shape) {
  Box box(shape.size());
  std::transform(shape.begin(), shape.end(), box.begin(), [](Index side) { return Range{0, side}; });
  return box;
}

Shape extents(Box const& box) {
  Shape shape(box.size());
  std::transform(box.begin(), box.end(), shape.begin(), [](Range range) { return range.size(); });
  return shape;
}

Box intersect(Box const& a, Box const& b) {
  Box common(a.size());
  std::transform(a.begin(), a.end(), b.begin(), common.begin(), [](Range x, Range y) { return intersect(x, y); });
  return common;
}

Shape strides(Shape const& shape) {
  Shape result(shape.size(), 1);
  for (auto axis = shape.size(); axis-- > 1;) result[axis - 1] = result[axis] * shape[axis];
  return result;
}

std::vector<Range> ranges_of(std::vector<Index> const& sizes) {
  std::vector<Range> ranges;
  ranges.reserve(sizes.size());
  for (Index const size : sizes) {
    Index const begin = ranges.empty() ? 0 : ranges.back().end;
    ranges.push_back({begin, checked_sum(begin, size)});
  }
  return ranges;
}

std::string to_string(Shape const& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace shardops
