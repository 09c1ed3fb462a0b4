#include "shardops/ops/tiled/plan/teams.hpp"

namespace shardops::tiled {

Teams Teams::for_samples(Index samples, int ranks, Index pieces) {
  if (samples == 0 || samples >= ranks) return {samples, ranks, samples == 0 ? 1 : ranks};
  auto const busiest = [&](Index count) {
    Index load = 0;
    for (Team const& team : Teams{samples, ranks, count}.kinds()) {
      load = greater(load, team.samples.size() * ceil_div(pieces, team.ranks.size()));
    }
    return load;
  };
  Index least = busiest(samples);
  for (Index count = 1; count < samples; ++count) least = lesser(least, busiest(count));
  // Fewer teams send more, so they must gain over an eighth.
  Index count = samples;
  while (busiest(count) - least > least / 8) --count;
  return {samples, ranks, count};
}

Team Teams::of_rank(int rank) const {
  Index const size = ranks / count;
  Index const larger = ranks % count;
  return (*this)[rank < larger * (size + 1) ? rank / (size + 1) : (rank - larger) / size];
}

}  // namespace shardops::tiled
