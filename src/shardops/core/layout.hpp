#pragma once

#include <functional>
#include <vector>

#include "shardops/core/shape.hpp"

namespace shardops {

/// The boxes of a tensor that a rank holds. Its memory has them one after another, each row-major.
using Layout = std::function<std::vector<Box>(int rank)>;

/// One box a rank, perhaps an empty one: its even part of `axis`.
Layout split_along(Shape const& shape, int axis, int ranks);

/// Every rank holds the whole tensor.
Layout replicated(Shape const& shape);

/// Rank 0 holds the whole tensor, and the others no box.
Layout on_first_rank(Shape const& shape);

}  // namespace shardops
