#pragma once

#include <string>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops {

using Shape = std::vector<Index>;

/// A rectangular part of a tensor: one range for each axis. A scalar's only box has no ranges.
using Box = std::vector<Range>;

/// These throw InputError where 64 bits would overflow.
Index checked_product(Index a, Index b);
Index checked_sum(Index a, Index b);
Index volume(Shape const& shape);
Index volume(Box const& box);
Index volume(std::vector<Box> const& boxes);

Box whole(Shape const& shape);
Shape extents(Box const& box);
Box intersect(Box const& a, Box const& b);

/// Row-major strides, in elements.
Shape strides(Shape const& shape);

/// Parts of the given sizes, laid end to end from 0.
std::vector<Range> ranges_of(std::vector<Index> const& sizes);

/// "[2, 3, 4]"
std::string to_string(Shape const& shape);

}  // namespace shardops
