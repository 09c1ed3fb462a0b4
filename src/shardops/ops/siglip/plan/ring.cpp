#include "shardops/ops/siglip/plan/ring.hpp"

#include <algorithm>
#include <utility>

namespace shardops::siglip {
namespace {

Index laps_for(Index most_rows, Index limit) {
  return greater<Index>(1, ceil_div(half_of(most_rows, 0).size(), limit));
}

}  // namespace

Range half_of(Index rows, int way) { return even_part(rows, 2, way); }

Index chunk_rows(Index most_rows, Index limit) {
  return ceil_div(half_of(most_rows, 0).size(), laps_for(most_rows, limit));
}

Ring::Ring(std::vector<Index> rows, int rank, Index chunk_limit)
    : rows_(std::move(rows)),
      rank_(rank),
      laps_(laps_for(*std::max_element(rows_.begin(), rows_.end()), chunk_limit)) {}

Chunks Ring::chunks(Index step, Index hops) const {
  Chunks result;
  for (int way = 0; way < 2; ++way) {
    Range const half = half_of(rows_[away(-directions[way] * hops)], way);
    Range const part = even_part(half.size(), laps_, step / (ranks() - 1));
    result[way].rows = {half.begin + part.begin, half.begin + part.end};
  }
  result[1].offset = result[0].rows.size();
  return result;
}

RowsSent rows_sent(Index all_rows, int ranks, int rank) {
  auto const shard_rows = [&](int places) {
    return even_part(all_rows, ranks, (Index{rank} + places + ranks) % ranks).size();
  };
  // A rank passes on all text but the halves that would go home next, and every gradient but its own.
  return {all_rows - half_of(shard_rows(directions[0]), 0).size() - half_of(shard_rows(directions[1]), 1).size(),
          all_rows - shard_rows(0)};
}

}  // namespace shardops::siglip
