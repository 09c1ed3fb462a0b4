#pragma once

// How the workspace is shared out. The plan allocates by these sizes, and the prediction adds them up.

#include "shardops/core/cost.hpp"
#include "shardops/ops/siglip/plan/job.hpp"

namespace shardops::siglip {

struct RingSizes {
  Index parcel_limit = 0;
  /// The values in each buffer of text or of its gradient.
  Index buffer = 0;
};
RingSizes ring_sizes(Job const& job);

struct HostTiling {
  Index rows = 0;
  Index columns = 0;
  /// Whether products go through packed panels. If so, a tile's similarities are made in small strips.
  bool panels = false;
  Index strip_rows = 0;
  Index strip_columns = 0;
  /// How many features of a gradient are made at a time, and of how many terms.
  Index gradient_width = 0;
  Index gradient_depth = 0;

  /// Each worker's scratch, in reals.
  Index dots = 0;
  Index slopes = 0;
  Index left_factor = 0;
  Index right_factor = 0;

  Index scratch() const { return dots + slopes + left_factor + right_factor; }
};
HostTiling host_tiling(Job const& job);

/// A row length that is whole cache lines, and no power of two, whose rows would compete for the same cache sets.
constexpr Index padded(Index columns) { return round_up(columns, 32) + 16; }

struct TeamTiling {
  Index rows = 0;
  Index columns = 0;
};
TeamTiling team_tiling(Job const& job);

/// For `all_rows` split evenly; the job's own row counts are ignored.
Cost cost_of(Job job, Index all_rows, int rank);

}  // namespace shardops::siglip
