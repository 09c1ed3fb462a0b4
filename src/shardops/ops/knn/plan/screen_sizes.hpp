#pragma once

// The shapes of the float16 screen.

#include "shardops/ops/knn/plan/geometry.hpp"

namespace shardops::knn {

/// A packed row ends in two columns for the row's own part of a score, and three that bound the error.
constexpr int screen_tail = 5;
/// Packed rows come in multiples of this.
constexpr Index screen_tile = 128;
/// The widest packed rows of which the fused filter's tiles can fit a GPU's shared memory.
constexpr Index most_fused_depth = 200;
/// A sample is ranked by the best of each run of this many rows.
constexpr int sample_run = 8;

/// The values in a packed row, and the number of such rows.
Index screen_depth(Index features);
Index screen_rows(Index rows);

/// A query's threshold is the bound of a certain rank in a sample of the rows. The chance that fewer than k of all rows
/// reach it, or more than there is room for, is about one in a million unless their bounds are too close to tell apart.
struct ScreenSample {
  /// The sample takes at most `most` rows.
  ScreenSample(Index rows, Index k, Index most);

  Index size;
  /// Among its runs, from 1. If it has fewer, all rows pass.
  Index rank;
  /// The room for a query's candidates, and for those of them that are rescored.
  Index capacity;
  Index shortlist;
};

}  // namespace shardops::knn
