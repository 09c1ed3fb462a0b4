#pragma once

// What a plan allocates and sends, from shapes alone.

#include "shardops/core/cost.hpp"
#include "shardops/core/element.hpp"
#include "shardops/ops/knn/options.hpp"

namespace shardops::knn {

/// One rank's part of a search.
struct Job {
  /// Its kernel is never `automatic`.
  KnnOptions options;
  Element element = Element::float32;
  /// This rank's train rows.
  Index rows = 0;
  Index features = 0;
  bool labelled = false;
  int ranks = 1;

  /// Whether GEMM sees rows and queries less a centre. Centred bfloat16 values would have to be rounded again.
  bool centered() const { return options.metric == KnnMetric::l2 && element != Element::bfloat16; }
  /// The largest of vote_k, or 0.
  Index most_voters() const;
};

/// Throws InputError for options that do not suit a train set of `all_rows` rows.
void require_valid(Job const& job, Index all_rows);

/// The most queries in one host task.
constexpr Index largest_block = 512;
/// A team scans this many products between two updates of a cut.
constexpr Index team_strip = 512;
/// The most teams that share a query.
constexpr Index most_team_slices = 16;

struct Sizes {
  /// Queries searched at a time.
  Index batch = 1;
  /// At least one for each query of a batch. A short batch gives each query several, for different rows.
  Index pools = 1;
  /// A pool is thinned when it has `crowded` candidates, and has room for those of one more scan.
  Index crowded = 1;
  Index capacity = 1;
  /// The most train rows in one GEMM, and the most products that it makes. Each host worker has a tile of its own.
  Index tile_rows = 1;
  Index tile_products = 1;
  /// On hosts, the most queries in a task, and the most that are packed into panels for it.
  Index block = largest_block;
  Index panel_queries = 0;
  /// Whether a tile's rows are centred or widened before the GEMM.
  bool staged = false;
  /// Queries whose votes are counted at a time.
  Index ballot_boxes = 0;
};

Sizes sizes_of(Job const& job);

/// How many rows one launch packs or measures.
Index rows_per_launch(Index features);

/// For `queries` in all, split evenly over the ranks.
Cost cost_of(Job const& job, Index queries, int rank);

}  // namespace shardops::knn
