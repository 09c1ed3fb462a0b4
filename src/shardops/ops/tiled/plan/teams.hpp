#pragma once

#include <array>

#include "shardops/core/index.hpp"

namespace shardops::tiled {

/// Ranks that decode some samples together.
struct Team {
  Range samples;
  Range ranks;
};

/// Samples and ranks, each split evenly into `count` teams. Nothing of a tile passes between teams.
struct Teams {
  /// Every rank is a team if there are samples for all. Else there are as many teams as balance allows, given that a
  /// sample can be cut into `pieces`.
  static Teams for_samples(Index samples, int ranks, Index pieces);

  Team operator[](Index team) const { return {even_part(samples, count, team), even_part(ranks, count, team)}; }
  Team of_rank(int rank) const;
  /// Every team has the sizes of one of these. The first has the most samples.
  std::array<Team, 3> kinds() const { return {(*this)[0], (*this)[samples % count], (*this)[ranks % count]}; }

  Index samples;
  int ranks;
  Index count;
};

}  // namespace shardops::tiled
