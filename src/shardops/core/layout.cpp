#include "shardops/core/layout.hpp"

namespace shardops {

Layout split_along(Shape const& shape, int axis, int ranks) {
  return [shape, axis, ranks](int rank) {
    std::vector<Box> boxes{whole(shape)};
    boxes[0][axis] = even_part(shape[axis], ranks, rank);
    return boxes;
  };
}

Layout replicated(Shape const& shape) {
  return [shape](int /*rank*/) { return std::vector<Box>{whole(shape)}; };
}

Layout on_first_rank(Shape const& shape) {
  return [shape](int rank) { return std::vector<Box>(rank == 0 ? 1 : 0, whole(shape)); };
}

}  // namespace shardops
