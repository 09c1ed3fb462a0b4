#include "shardops/ops/disco/host/lane_block.hpp"

#include <algorithm>

#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {

template <class R>
LaneBlock<R>::Common::Common(BlockLayout const& layout, Workspace& workspace) {
  Geometry const& g = layout.geometry;
  Lanes const& lanes = layout.lanes;
  Index const outputs = lanes.units * lanes.out_vectors;
  slots = workspace.take<Slot>(layout.slots);
  lines = workspace.take<R>(lanes.count, layout.pitch(ceil_div(g.fine_width(), lanes.count)));
  scratch = workspace.take<R>(simd::transform_scratch(g.fine_width()) * lanes.count);
  weights = workspace.take<R>(outputs, layout.pitch(lanes.depth / g.filters * round_up(g.filters, 2)));
  gradient = workspace.take<R>(layout.weight_gradient ? outputs : 0, side(weights, 1));
}

template <class R>
LaneBlock<R>::LaneBlock(BlockLayout const& layout, Pass const& block, Workspace& workspace, Index margin, R small_share)
    : g_(layout.geometry),
      lanes_(layout.lanes),
      units_(ceil_div(block.slabs.size(), lanes_.slabs_per_unit())),
      common_(layout, workspace),
      block_(block),
      line_(&common_.scratch(margin * lanes_.count)),
      small_share_(small_share) {
  std::fill_n(common_.slots.data(), layout.slots, Slot{-1, 0, false});
}

template <class R>
template <class Visit>
void LaneBlock<R>::for_each_lane(Index vector, Index per_unit, Range planes, Visit const& visit) const {
  Index slab = block_.slabs.begin + vector / per_unit * lanes_.slabs_per_unit();
  Index plane = planes.begin + vector % per_unit * lanes_.planes_per_vector();
  for (Index lane = 0; lane < lanes_.count && slab < block_.slabs.end && plane < planes.end; ++lane) {
    visit(lane, slab, plane);
    ++(lanes_.across_slabs ? slab : plane);
  }
}

template <class R>
template <class Visit>
void LaneBlock<R>::for_each_weight(Visit const& visit) const {
  Index const per_filter = lanes_.depth / g_.filters;
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    for_each_lane(vector, lanes_.out_vectors, {0, g_.group_outputs()}, [&](Index lane, Index slab, Index o) {
      Index const first = vector * side(common_.weights, 1) + lane, row = slab % g_.groups * g_.group_outputs() + o;
      for (Index k = 0; k < g_.filters; ++k) {
        for (Index c = 0; c < block_.channels.size(); ++c) {
          visit(first + (k * per_filter + c) * lanes_.count, row, (block_.channels.begin + c) * g_.filters + k);
        }
      }
    });
  }
}

template <class R>
void LaneBlock<R>::set_weights(Matrix<R const> weight) {
  R* const packed = common_.weights.data();
  std::fill_n(packed, common_.weights.size(), R{0});
  for_each_weight([&](Index place, Index row, Index column) { packed[place] = weight(row, column); });
}

template <class R>
bool LaneBlock<R>::read_tame_line(Index width, Index vector, Index per_unit, Range planes, Line const& read) {
  Matrix<R> const lines = matrix_of(common_.lines).block({0, lanes_.count}, {0, width});
  Index filled = 0;
  for_each_lane(vector, per_unit, planes,
                [&](Index /*lane*/, Index slab, Index plane) { read(slab, plane, lines.row(filled++)); });
  std::fill(lines.row(filled), lines.row(lines.rows), R{0});
  kernels_.interleave(lines, line_);
  return kernels_.are_tame(line_, width, small_share_);
}

template <class R>
bool LaneBlock<R>::load_input(RowFilters<R> const& filters, Index h, Line const& read) {
  Slot& slot = common_.slots(slot_of(h));
  if (slot.row == h && slot.reach == filters.reach) return slot.is_tame;
  slot = {h, filters.reach, false};
  for (Index vector = 0; vector < units_ * lanes_.in_vectors; ++vector) {
    if (!read_tame_line(g_.width, vector, lanes_.in_vectors, block_.channels, read)) return false;
    transform_input(filters, line_, slot_of(h), vector);
  }
  return slot.is_tame = true;
}

template <class R>
bool LaneBlock<R>::load_cotangent(RowFilters<R> const& filters, Line const& read) {
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    if (!read_tame_line(g_.out_width, vector, lanes_.out_vectors, {0, g_.group_outputs()}, read)) return false;
    transform_cotangent(filters, line_, vector);
  }
  return true;
}

template <class R>
void LaneBlock<R>::store_output(RowFilters<R> const& filters, Line const& write) {
  Matrix<R> const lines = matrix_of(common_.lines).block({0, lanes_.count}, {0, g_.out_width});
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    kernels_.separate(transform_output(filters, vector), lines);
    for_each_lane(vector, lanes_.out_vectors, {0, g_.group_outputs()},
                  [&](Index lane, Index slab, Index o) { write(slab, o, lines.row(lane)); });
  }
}

template <class R>
void LaneBlock<R>::add_gradient(Matrix<double> totals, bool at_end) {
  if (additions_ < (at_end ? 1 : most_plain_terms / 2)) return;
  R const* const packed = common_.gradient.data();
  for_each_weight([&](Index place, Index row, Index column) { totals(row, column) += 2.0 * packed[place]; });
  additions_ = 0;
}

template class LaneBlock<float>;
template class LaneBlock<double>;

}  // namespace shardops::disco
