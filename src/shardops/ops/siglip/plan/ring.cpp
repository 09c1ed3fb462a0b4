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

Index parcel_rows(Index most_rows, Index limit) {
  return ceil_div(half_of(most_rows, 0).size(), laps_for(most_rows, limit));
}

Ring::Ring(std::vector<Index> rows, int rank, Index parcel_limit)
    : rows_(std::move(rows)),
      rank_(rank),
      laps_(laps_for(*std::max_element(rows_.begin(), rows_.end()), parcel_limit)) {}

Parcels Ring::parcels(Index visit, Index hops) const {
  Parcels result;
  for (int way = 0; way < 2; ++way) {
    Range const half = half_of(rows_[away(-directions[way] * hops)], way);
    Range const part = even_part(half.size(), laps_, visit / (ranks() - 1));
    result[way].rows = {half.begin + part.begin, half.begin + part.end};
  }
  result[1].offset = result[0].rows.size();
  return result;
}

RowsSent rows_sent(Index all_rows, int ranks, int rank) {
  auto const rows_of = [&](int steps) {
    return even_part(all_rows, ranks, (Index{rank} + steps + ranks) % ranks).size();
  };
  // A rank passes on all text but the halves that would go home next, and every gradient but its own.
  return {all_rows - half_of(rows_of(directions[0]), 0).size() - half_of(rows_of(directions[1]), 1).size(),
          all_rows - rows_of(0)};
}

}  // namespace shardops::siglip
