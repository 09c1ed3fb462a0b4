#pragma once

// Who computes what, and what travels, within one replica, whose ranks and samples count from 0. Nothing here
// communicates.

#include <map>
#include <optional>
#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/conv3d/kernel.hpp"
#include "shardops/ops/conv3d/plan/block_grid.hpp"

namespace shardops::conv3d {

/// A convolution that a rank computes: its output channels may begin and end within a group, and so need up to three.
struct Piece {
  Geometry geometry;
  /// Its first group, of all.
  Index group;
  /// Its first output channel, of the rank's.
  Index output;
};

class Decomposition {
 public:
  Decomposition(Geometry const& whole, Split const& split, Element operand, Conv3dOptions const& options);

  Geometry const& whole() const { return whole_; }
  Conv3dOptions const& options() const { return options_; }
  Element operand() const { return operand_; }
  Conv3dPartition partition() const { return partition_; }
  int ranks() const { return blocks_ ? blocks_->ranks() : static_cast<int>(shards_.size()); }
  /// Unless the partition is by channels.
  std::optional<BlockGrid> const& blocks() const { return blocks_; }
  /// If it is: a rank's part of a group's input channels, or of the output channels.
  Range shard(int rank) const { return shards_[rank]; }
  bool sums_partials() const { return ranks() > 1 && splits_input_channels(partition_); }

  /// The positions that a rank has of x.
  Patch input_patch(int rank) const;
  /// What it gets of y.
  Patch output_patch(int rank) const;
  Range output_channels(int rank) const;
  Box output_box(int rank) const { return output_patch(rank).box(output_channels(rank)); }
  /// The groups whose input channels a rank reads.
  Range groups(int rank) const;

  std::vector<Piece> pieces(int rank) const;
  Problem problem(Piece const& piece, int rank) const;
  /// The same, with the outputs that the backward pass takes in a round.
  Problem gradient_problem(Piece const& piece, int rank) const;
  /// Of the kernels that are chosen for those problems.
  KernelMemory const& memory(Piece const& piece, int rank) const;

  /// The rounds of computing and adding partial sums, which keep the buffers small. Every rank has as many.
  Tiling slabs() const { return {patch_of(whole_.extent()), slab_}; }

  /// Of a slab's partial sums, as [channel][position], those that `rank` adds up.
  Range summed_by(int rank, Index positions) const;
  /// How many ranks have input channels, and so partial sums.
  Index contributors() const { return contributors_; }

  /// A rank's part of the weight.
  Box weight_box(int rank) const;
  /// Whether the backward pass takes several rounds.
  bool has_gradient_rounds() const;
  /// The room for slabs of y's gradient, where that has to be gathered.
  Index gathered_values() const;

  Buffers buffers(int rank) const;
  /// With `gradients`, of both passes in one call, but for gradient_sums_cost.

  Cost cost(int rank) const;

 private:
  void plan_sums();
  double sent_bytes(int rank) const;
  Cost gradient_cost(int rank) const;

  Geometry whole_;
  Conv3dPartition partition_;
  std::vector<Range> shards_;
  Element operand_;
  Conv3dOptions options_;
  Extent slab_;
  Index contributors_ = 0;
  std::optional<BlockGrid> blocks_;
  /// Choosing takes a while, and thousands of ranks have only a few different pieces.
  mutable std::map<std::array<Index, 7>, KernelMemory> memories_;
};

}  // namespace shardops::conv3d
