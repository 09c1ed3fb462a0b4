#include "shardops/ops/knn/plan/geometry.hpp"

#include <numeric>

namespace shardops::knn {

std::vector<Halving> halvings(int ranks, int rank) {
  std::vector<Halving> steps;
  for (Range group{0, ranks}; group.size() > 1; group = steps.back().own) {
    Range const front{group.begin, group.begin + ceil_div(group.size(), 2)};
    Range const back{front.end, group.end};
    Range const own = front.contains(rank) ? front : back;
    Range const other = front.contains(rank) ? back : front;
    Index const opposite = other.begin + rank - own.begin;
    Range const clients = intersect(other, {opposite, rank == own.end - 1 ? other.end : opposite + 1});
    steps.push_back({own, other, static_cast<int>(lesser(opposite, other.end - 1)), clients});
  }
  return steps;
}

TaskGrid task_grid(Index queries, Index most_in_block, Index workers, Index most_slices, Index small_block) {
  Index slices = 1;
  for (Index more = 2; more <= lesser(workers, most_slices) && queries * slices < small_block * workers; ++more) {
    if (workers % more == 0) slices = more;
  }
  Index const blocks = round_up(ceil_div(queries, most_in_block), workers / slices);
  return {round_up(ceil_div(queries, blocks), query_lanes), slices};
}

ShuffledOrder::ShuffledOrder(Index count)
    : count_(count), step_(static_cast<Index>(0.618 * static_cast<double>(count))) {
  while (count > 1 && std::gcd(step_, count) != 1) ++step_;
}

}  // namespace shardops::knn
