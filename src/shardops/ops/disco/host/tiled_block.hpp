#pragma once

// Rows with few, narrow arcs. Their filters and the weights fold into one small stencil, which goes along the circle in
// Winograd's tiles. That pays where the stencil has no more points than there are filters.

#include "shardops/ops/disco/host/lane_block.hpp"

namespace shardops::disco {

/// Its factors are [point, arc][filter], with an even number of each.
template <class R>
RowFilters<R> row_points(Geometry const& geometry, std::vector<Tap> const& taps, Index reach);

template <class R>
class TiledBlock final : public LaneBlock<R> {
  using Base = LaneBlock<R>;

 public:
  static Index bytes(BlockLayout const& layout);

  /// A tile keeps a large value's errors among few outputs, so it allows less than a Fourier transform.
  TiledBlock(BlockLayout const& layout, Pass const& block, Workspace workspace)
      : Base(layout, block, workspace, most_tiled_reach, R{1} / 64), views_(layout, workspace) {}

  void filter(RowFilters<R> const& filters, bool makes_y, bool makes_gradient) override;

 private:
  using Base::common_, Base::g_, Base::kernels_, Base::lanes_, Base::units_;

  struct Views {
    Views(BlockLayout const& layout, Workspace& workspace);

    /// [slot][point][tile][channel]
    Out<R, 4> ring;
    /// The stencil, or its gradient: [point, arc][vector of outputs][channel][lane].
    Out<R, 2> stencil;
    /// [vector of outputs][point][tile][lane]
    Out<R, 3> sums, cotangent;
  };

  void transform_input(RowFilters<R> const& filters, R* line, Index slot, Index vector) override;
  void transform_cotangent(RowFilters<R> const& filters, R* line, Index vector) override;
  R const* transform_output(RowFilters<R> const& filters, Index vector) override;
  void make_sums(RowFilters<R> const& filters, Index unit);
  void add_to_gradient(RowFilters<R> const& filters, Index unit);
  Index count_tiles(RowFilters<R> const& filters) const { return ceil_div(g_.width, tile_outputs(filters.reach)); }

  Views views_;
};

}  // namespace shardops::disco
