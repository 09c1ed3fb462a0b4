#pragma once

// Who talks to whom, and in which order the train rows are met.

#include <vector>

#include "shardops/core/index.hpp"

namespace shardops::knn {

/// One halving of the ranks, as one of them sees it. Queries travel from the last halving to the first, until every
/// rank has them all. Lists of neighbours travel back, and are merged at each step, until each is with its owner.
struct Halving {
  /// The ranks of this one's half, and of the other.
  Range own;
  Range other;
  /// The rank of the other half that gives this one that half's queries, and gets its lists for them.
  int partner = 0;
  /// The ranks whose partner this one is: one, or where the halves differ in size, none or two.
  Range clients;
};

/// From all ranks down to `rank` alone.
std::vector<Halving> halvings(int ranks, int rank);

/// Visits `count` places once each, starting from 0, in steps of about 0.62 of them all. However the train set is
/// sorted, few of its pieces then beat all that came before them.
class ShuffledOrder {
 public:
  explicit ShuffledOrder(Index count);

  SHARDOPS_HOST_DEVICE Index count() const { return count_; }
  /// For fewer than 2^31 places.
  SHARDOPS_HOST_DEVICE Index place(Index turn) const { return turn * step_ % count_; }

 private:
  Index count_;
  Index step_;
};

/// How host workers share a batch: a task takes one block of queries through one slice of the rows.
struct TaskGrid {
  Index block;
  Index slices;
};

/// The host kernels take queries in multiples of the widest vector.
constexpr Index query_lanes = 16;

/// Slices repeat the work of selection, so they serve only where the blocks would get too small for a GEMM.
TaskGrid task_grid(Index queries, Index most_in_block, Index workers, Index most_slices, Index small_block = 64);

/// Piece `index` of `whole`, cut into pieces of `length`.
SHARDOPS_HOST_DEVICE constexpr Range piece(Range whole, Index length, Index index) {
  return intersect(whole, {whole.begin + index * length, whole.begin + (index + 1) * length});
}

}  // namespace shardops::knn
