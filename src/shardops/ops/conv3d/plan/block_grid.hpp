#pragma once

// The halos of ranks that split T, H and W. Nothing here communicates.

#include <vector>

#include "shardops/ops/conv3d/plan/partition.hpp"

namespace shardops::conv3d {

/// Elements of a rank's buffers for communication.
struct Buffers {
  Index outgoing = 0;
  Index incoming = 0;
  /// The halos, or the sums, that are made of what came in.
  Index assembled = 0;
};

/// Positions of x that go to or come from `peer`.
struct Halo {
  int peer;
  Patch patch;
};

/// Each rank has a block of x, and gets an even block of y. It computes that a slab at a time, in rounds that keep the
/// buffers small. Every rank has as many.
class BlockGrid {
 public:
  /// `sides` has the parts of x along each axis. The buffers stay within `most_values`, as far as one position's do.
  BlockGrid(Geometry const& whole, std::array<std::vector<Range>, 3> const& sides, double most_values);

  int ranks() const { return static_cast<int>(parts_[0].size() * parts_[1].size() * parts_[2].size()); }
  Index channels() const { return whole_.groups * whole_.inputs; }
  /// Where at most one axis is split, x stays in place with halos before and after it along this axis. Otherwise it is
  /// -1, and what a slab reads of the rank's own x is assembled with the halos.
  int lone_axis() const { return lone_axis_; }

  Patch input_patch(int rank) const;
  Patch output_patch(int rank) const;

  Index rounds() const { return slabs().count(); }
  /// It may be empty. A rank's first is its largest.
  Patch slab(int rank, Index round) const;
  /// The box of x within which that slab reads.
  Patch needed(int rank, Index round) const;
  /// The part of the slab that can be computed while the halos travel, in whole Winograd tiles. It is empty where it
  /// would be less than half.
  Patch interior(int rank, Index round) const;
  std::vector<Halo> halos_received(int rank, Index round) const;
  std::vector<Halo> halos_sent(int rank, Index round) const;

  Buffers buffers(int rank) const;
  /// In all rounds.
  double sent_values(int rank) const;
  double received_values(int rank) const;

 private:
  /// Samples along one axis.
  struct Reads {
    /// Those that a part reads of its own, that it reads of other parts, and that each of those reads of it.
    double own = 0, borrowed = 0, lent = 0;
  };
  struct Part {
    Range input;
    Range output;
    Reads at_once;
    /// Summed over the slabs, which overlap.
    Reads in_slabs;
  };

  void count_reads(int axis);
  void count_reads_in_slabs(int axis);
  std::array<double, 3> buffer_values(Extent const& slab, std::array<Reads, 3> const& reads) const;
  Extent largest_block() const;
  /// Of the largest block, from 0.
  Tiling slabs() const { return {patch_of(largest_block()), slab_}; }
  std::array<Part const*, 3> parts_of(int rank) const;
  /// `shared` gives what the rank and the ranks of a part have in common along an axis.
  std::vector<Halo> halos(int rank, Range samples, FunctionRef<Range(int axis, Part const&)> shared) const;

  Geometry whole_;
  std::array<std::vector<Part>, 3> parts_;
  int lone_axis_ = 0;
  Extent slab_{};
};

}  // namespace shardops::conv3d
