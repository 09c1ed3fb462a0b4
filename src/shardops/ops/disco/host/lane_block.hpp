#pragma once

// One thread's work on the output rows of a block of slabs, with planes in its vectors' lanes. A derived class says
// which transform along longitude it works in.

#include "shardops/core/function_ref.hpp"
#include "shardops/ops/disco/host/fourier_simd.hpp"
#include "shardops/ops/disco/kernel.hpp"
#include "shardops/ops/disco/plan/lanes.hpp"

namespace shardops::disco {

/// What all blocks of a kernel have in common.
struct BlockLayout {
  /// For so many vectors, an odd number of cache lines, which keeps rows in different sets.
  Index pitch(Index vectors) const { return (ceil_div(vectors * lanes.count, 16) | 1) * 16; }

  Geometry geometry;
  Lanes lanes;
  /// The most input rows from the first to the last that one output row reads.
  Index slots;
  bool weight_gradient;
};

/// The transformed filters of one output row.
template <class R>
struct RowFilters {
  /// The input rows that it reads.
  std::vector<int> rows;
  /// Until they move to a buffer, at `data`.
  std::vector<R> factors;
  R const* data = nullptr;
  /// In Fourier space: the order of the factors, and how many a frequency has.
  std::vector<simd::FilterParts> parts{};
  Index per_frequency = 0;
  /// In tiles: the columns that the filters reach to either side.
  Index reach = 0;
};

template <class R>
class LaneBlock {
 public:
  /// Reads or writes a whole row of one channel, or one output, of a slab.
  using Line = FunctionRef<void(Index slab, Index plane, R* line)>;

  virtual ~LaneBlock() = default;

  /// From weight [O, C / groups * K].
  void set_weights(Matrix<R const> weight);
  /// Puts input row h into a ring, unless it is there. This and the next return false for a row that must not be
  /// transformed.
  bool load_input(RowFilters<R> const& filters, Index h, Line const& read);
  bool load_cotangent(RowFilters<R> const& filters, Line const& read);
  /// Filters the ring. The results go into y's transform, the gradient of the weights, or both.
  virtual void filter(RowFilters<R> const& filters, bool makes_y, bool makes_gradient) = 0;
  void store_output(RowFilters<R> const& filters, Line const& write);
  /// Moves the gradient into `totals`, which is laid out as the weights. Until `at_end` it waits for enough terms.
  void add_gradient(Matrix<double> totals, bool at_end);

 protected:
  struct Slot {
    Index row;
    Index reach;
    bool is_tame;
  };

  struct Common {
    Common(BlockLayout const& layout, Workspace& workspace);

    Out<Slot, 1> slots;
    Out<R, 2> lines;
    Out<R, 1> scratch;
    /// [vector of outputs][filter, channel][lane]
    Out<R, 2> weights, gradient;
  };

  /// The vectors of a line begin `margin` into the scratch memory. For `small_share` see FourierKernels::are_tame.
  LaneBlock(BlockLayout const& layout, Pass const& block, Workspace& workspace, Index margin, R small_share);

  /// These take the `line` of one vector of the block, and the last gives one.
  virtual void transform_input(RowFilters<R> const& filters, R* line, Index slot, Index vector) = 0;
  /// It leaves half of what the gradient's sum needs.
  virtual void transform_cotangent(RowFilters<R> const& filters, R* line, Index vector) = 0;
  virtual R const* transform_output(RowFilters<R> const& filters, Index vector) = 0;

  Index slot_of(Index h) const { return h % side(common_.slots, 0); }

  Geometry g_;
  Lanes lanes_;
  Index units_;
  Common common_;
  simd::FourierKernels<R> kernels_ = simd::fourier_kernels<R>();
  /// How many products `gradient` holds the sum of.
  Index additions_ = 0;

 private:
  /// Calls `visit(lane, slab, plane)` for those lanes of a block's vector that have one of a slab's `planes`.
  template <class Visit>
  void for_each_lane(Index vector, Index per_unit, Range planes, Visit const& visit) const;
  /// Calls `visit(packed, row, column)` with each weight's place in `weights` and among the layer's.
  template <class Visit>
  void for_each_weight(Visit const& visit) const;
  bool read_tame_line(Index width, Index vector, Index per_unit, Range planes, Line const& read);

  Pass block_;
  R* line_;
  R small_share_;
};

}  // namespace shardops::disco
