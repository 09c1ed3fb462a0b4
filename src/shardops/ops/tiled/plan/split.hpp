#pragma once

// What each rank reads of z and makes of the video. Samples are split first, among teams of ranks.

#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/tiled/plan/assignment.hpp"
#include "shardops/ops/tiled/plan/teams.hpp"

namespace shardops::tiled {

/// Without a decoder a team splits its video evenly along T or H, or both if it has more ranks than frames. Rows stay
/// whole, so that each is computed alike at any rank count.
class TrilinearSplit {
 public:
  TrilinearSplit(Tiling const& tiling, int ranks);

  Teams const& teams() const { return teams_; }
  /// How the team's ranks share the frames, which stand for the samples here. Those with the same frames split H.
  Teams frames_of(Team const& team) const;

  /// One box of the video, or none.
  std::vector<Box> part(int rank) const;
  /// The box of z that it is made from.
  std::vector<Box> latent_part(int rank) const;

 private:
  Tiling tiling_;
  Teams teams_;
};

/// With a decoder a team deals out the tiles of its samples.
class TileSplit {
 public:
  /// A rank within its team, whose assignment counts samples and ranks from the team's first.
  struct Member {
    /// A box of the assignment's z or video, as one of the whole.
    Box placed(Box box) const {
      box[0] = team.samples;
      return box;
    }

    Team team;
    TileAssignment const& assignment;
    int rank;
    Range tiles;
  };

  /// Throws what TileAssignment does. A decoder that does not keep samples apart must see all of them at once.
  TileSplit(Tiling const& tiling, int ranks, bool keeps_samples_apart);

  /// For a decoder that keeps samples apart. They do not depend on its channels.
  static Teams teams_for(Tiling const& tiling, int ranks);

  Tiling const& tiling() const { return tiling_; }
  Teams const& teams() const { return teams_; }
  Member member(int rank) const;
  /// The most tiles that a rank has.
  Index most_tiles() const;

  /// At most five boxes of the video.
  std::vector<Box> part(int rank) const;
  /// At most five boxes of z. Each of the rank's tiles lies within one.
  std::vector<Box> latent_part(int rank) const;

  /// Of two cores on their way to replicate the video.
  Index packed_bytes() const;
  /// Without the memory of the decoder and of the kernel. `largest_batch` is the decoder's.
  Cost cost(int rank, Index largest_batch = 0) const;

 private:
  TileAssignment const* assignment_of(Team const& team) const;

  Tiling tiling_;
  Teams teams_;
  /// One for each size of team.
  std::vector<TileAssignment> assignments_;
};

}  // namespace shardops::tiled
