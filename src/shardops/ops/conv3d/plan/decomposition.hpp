#pragma once

// Who computes what, and what travels, for a partition. Nothing here communicates.

#include <map>
#include <vector>

#include "shardops/core/cost.hpp"
#include "shardops/ops/conv3d/kernel.hpp"
#include "shardops/ops/conv3d/plan/partition.hpp"

namespace shardops::conv3d {

/// A convolution that a rank computes: its output channels may begin and end within a group, and so need up to three.
struct Piece {
  Geometry geometry;
  /// Its first group, of all.
  Index group;
  /// Its first output channel, of the rank's.
  Index output;
};

/// Rows of x, along the split axis, that go to or come from `peer`.
struct Halo {
  int peer;
  Range rows;
};

class Decomposition {
 public:
  /// `shards` are the ranks' parts of what is split: a group's input channels, the output channels, or an axis of x.
  Decomposition(Geometry const& whole, Conv3dPartition partition, std::vector<Range> shards, Element operand,
                Conv3dOptions const& options);

  Geometry const& whole() const { return whole_; }
  Conv3dPartition partition() const { return partition_; }
  int ranks() const { return static_cast<int>(shards_.size()); }
  Range shard(int rank) const { return shards_[rank]; }
  bool sums_partials() const { return ranks() > 1 && splits_input_channels(partition_); }

  /// What a rank gets of y.
  Patch output_patch(int rank) const;
  Range output_channels(int rank) const;
  Box output_box(int rank) const { return output_patch(rank).box(output_channels(rank)); }
  /// The groups whose input channels a rank reads.
  Range groups(int rank) const;

  std::vector<Piece> pieces(int rank) const;
  Problem problem(Piece const& piece, int rank) const;
  /// Of the kernel that is chosen for that problem.
  KernelMemory const& memory(Piece const& piece, int rank) const;

  /// The rounds of computing and communicating, which keep the buffers small. Every rank has as many.
  Tiling slabs() const { return {patch_of(whole_.extent()), slab_}; }

  /// Of a slab's partial sums, as [channel][position], those that `rank` adds up.
  Range summed_by(int rank, Index positions) const;
  /// How many ranks have input channels, and so partial sums.
  Index contributors() const { return contributors_; }

  /// The rows of x that a rank reads.
  Range needed_rows(int rank) const;
  /// Those that it lacks, in rising order.
  std::vector<Halo> halos_received(int rank) const;
  std::vector<Halo> halos_sent(int rank) const;

  /// Elements of the buffers for communication.
  struct Buffers {
    Index outgoing = 0;
    Index incoming = 0;
    /// The halos, or the sums, that are made of what came in.
    Index assembled = 0;
  };
  Buffers buffers(int rank) const;

  Cost cost(int rank) const;

 private:
  struct HaloRows {
    Index sent = 0;
    Index received = 0;
  };

  void plan_sums();
  void plan_halos();
  /// The most elements of x in one row, along the split axis, that a slab of `extent` reads.
  Index most_in_row(Extent const& extent) const;
  double sent_bytes(int rank) const;

  Geometry whole_;
  Conv3dPartition partition_;
  int axis_;
  std::vector<Range> shards_;
  Element operand_;
  Conv3dOptions options_;
  Extent slab_;
  Index contributors_ = 0;
  std::vector<HaloRows> halo_rows_;
  /// Choosing takes a while, and thousands of ranks have only a few different pieces.
  mutable std::map<std::array<Index, 7>, KernelMemory> memories_;
};

}  // namespace shardops::conv3d
