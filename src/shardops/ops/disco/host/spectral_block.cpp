#include "shardops/ops/disco/host/spectral_block.hpp"

#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {
namespace {

constexpr Index frequencies_together = 24;

}  // namespace

template <class R>
SpectralBlock<R>::Views::Views(BlockLayout const& layout, Workspace& workspace) {
  Geometry const& g = layout.geometry;
  Lanes const& lanes = layout.lanes;
  Index const rows = 2 * (g.out_width / 2 + 1), inputs = lanes.units * lanes.in_vectors,
              outputs = lanes.units * lanes.out_vectors;
  terms = workspace.take<Index>(layout.slots * g.in_step());
  ring = workspace.take<R>(layout.slots, layout.pitch(rows * g.in_step() * inputs));
  filtered = workspace.take<R>(2 * frequencies_together, layout.pitch(inputs * g.filters + 1));
  sums = workspace.take<R>(outputs, layout.pitch(rows));
  cotangent = workspace.take<R>(layout.weight_gradient ? outputs : 0, side(sums, 1));
}

template <class R>
Index SpectralBlock<R>::bytes(BlockLayout const& layout) {
  return Workspace::bytes_for([&](Workspace& workspace) {
    typename Base::Common const common(layout, workspace);
    return Views(layout, workspace);
  });
}

template <class R>
void SpectralBlock<R>::transform_input(RowFilters<R> const& /*filters*/, R* line, Index slot, Index vector) {
  Index const frequency = 2 * lanes_.count;
  kernels_.analyse(
      in_, line,
      {&views_.ring(slot, vector * frequency), units_ * lanes_.in_vectors * frequency, g_.out_width, g_.in_step()});
}

template <class R>
void SpectralBlock<R>::transform_cotangent(RowFilters<R> const& /*filters*/, R* line, Index vector) {
  Index const frequency = 2 * lanes_.count;
  R* const spectrum = &views_.cotangent(vector, 0);
  kernels_.analyse(out_, line, {spectrum, frequency, g_.out_width, 1});
  // In Parseval's sum every frequency counts twice, but for those that are their own conjugates.
  for (Index i = 0; i < frequency; ++i) {
    spectrum[i] /= 2;
    if (out_.is_paired()) spectrum[g_.out_width / 2 * frequency + i] /= 2;
  }
}

template <class R>
R const* SpectralBlock<R>::transform_output(RowFilters<R> const& /*filters*/, Index vector) {
  return kernels_.synthesise(out_, &views_.sums(vector, 0), common_.scratch.data());
}

template <class R>
void SpectralBlock<R>::filter(RowFilters<R> const& filters, bool makes_y, bool makes_gradient) {
  Index const lanes = lanes_.count, frequency = 2 * units_ * lanes_.in_vectors * lanes;
  Index terms = 0;
  for (Index const h : filters.rows) {
    for (Index alias = 0; alias < g_.in_step(); ++alias)
      views_.terms(terms++) = this->slot_of(h) * side(views_.ring, 1) + alias * frequency;
  }
  Matrix<R> const filtered = matrix_of(views_.filtered);
  Index const step = lanes_.slabs_per_unit(), weight_pitch = side(common_.weights, 1), sum_pitch = side(views_.sums, 1);
  for_each_piece({0, g_.out_width / 2 + 1}, frequencies_together, [&](Range some) {
    kernels_.filter({filters.parts.data(), static_cast<Index>(filters.parts.size()),
                     filters.data + some.begin * filters.per_frequency, views_.ring.data(), views_.terms.data(), terms,
                     frequency * g_.in_step(), some, units_, lanes_.in_vectors, g_.filters, filtered.data,
                     filtered.stride});
    for (Index unit = 0; unit < units_; ++unit) {
      R const* const u = filtered.data + unit * lanes_.depth * step;
      Index const vector = unit * lanes_.out_vectors, column = 2 * some.begin * lanes;
      for_each_piece({0, makes_y ? lanes_.depth : 0}, even_piece(lanes_.depth, most_plain_terms), [&](Range piece) {
        kernels_.multiply({u + piece.begin * step, filtered.stride, step, lanes_.across_slabs,
                           &common_.weights(vector, piece.begin * lanes), weight_pitch, lanes,
                           &views_.sums(vector, column), sum_pitch, lanes, 2 * some.size(), piece.size(),
                           lanes_.out_vectors, piece.begin > 0});
      });
      if (!makes_gradient) continue;
      kernels_.multiply({u, step, filtered.stride, lanes_.across_slabs, &views_.cotangent(vector, column), sum_pitch,
                         lanes, &common_.gradient(vector, 0), weight_pitch, lanes, lanes_.depth, 2 * some.size(),
                         lanes_.out_vectors, this->additions_ > 0});
    }
    this->additions_ += makes_gradient ? 1 : 0;
  });
}

template class SpectralBlock<float>;
template class SpectralBlock<double>;

}  // namespace shardops::disco
