#include "shardops/ops/disco/host/spectral_block.hpp"

#include <algorithm>
#include <utility>

#include "shardops/ops/disco/plan/spectra.hpp"

namespace shardops::disco {
namespace {

/// The frequencies that are filtered at a time, and go from the cache into the products.
constexpr Index frequencies_together = 4 * simd::spectrum_tile;

}  // namespace

template <class R>
SpectralBlock<R>::Views::Views(SpectralLayout const& layout, Workspace& workspace) {
  Geometry const& g = layout.geometry;
  Lanes const& lanes = layout.lanes;
  // An odd number of cache lines keeps rows in different sets.
  auto const pitch = [&](Index vectors) { return (ceil_div(vectors * lanes.count, 16) | 1) * 16; };
  Index const rows = 2 * (g.out_width / 2 + 1), inputs = lanes.units * lanes.in_vectors;
  Index const outputs = lanes.units * lanes.out_vectors, gradients = layout.weight_gradient ? outputs : 0;
  slot_rows = workspace.take<Index>(layout.slots);
  slot_is_tame = workspace.take<bool>(layout.slots);
  terms = workspace.take<Index>(layout.slots * g.in_step());
  ring = workspace.take<R>(layout.slots, pitch(rows * g.in_step() * inputs));
  lines = workspace.take<R>(lanes.count, pitch(ceil_div(g.fine_width(), lanes.count)));
  scratch = workspace.take<R>(simd::transform_scratch(g.fine_width()) * lanes.count);
  filtered = workspace.take<R>(2 * frequencies_together, pitch(inputs * g.filters + simd::spectrum_tile));
  weights = workspace.take<R>(outputs, pitch(round_up(lanes.depth, simd::spectrum_tile)));
  gradient = workspace.take<R>(gradients, side(weights, 1));
  sums = workspace.take<R>(outputs, pitch(round_up(rows, simd::spectrum_tile)));
  cotangent = workspace.take<R>(gradients, side(sums, 1));
}

template <class R>
Index SpectralBlock<R>::bytes(SpectralLayout const& layout) {
  return Workspace::bytes_for([&](Workspace& workspace) { return Views(layout, workspace); });
}

template <class R>
SpectralBlock<R>::SpectralBlock(SpectralLayout const& layout, Fft<R> const& in, Fft<R> const& out, Pass const& block,
                                Workspace workspace)
    : g_(layout.geometry),
      lanes_(layout.lanes),
      in_(in),
      out_(out),
      block_(block),
      units_(ceil_div(block.slabs.size(), lanes_.slabs_per_unit())),
      views_(layout, workspace) {
  std::fill_n(views_.slot_rows.data(), layout.slots, -1);
}

template <class R>
template <class Visit>
void SpectralBlock<R>::for_each_lane(Index vector, Index per_unit, Range planes, Visit const& visit) const {
  Index slab = block_.slabs.begin + vector / per_unit * lanes_.slabs_per_unit();
  Index plane = planes.begin + vector % per_unit * lanes_.planes_per_vector();
  for (Index lane = 0; lane < lanes_.count && slab < block_.slabs.end && plane < planes.end; ++lane) {
    visit(lane, slab, plane);
    ++(lanes_.across_slabs ? slab : plane);
  }
}

template <class R>
template <class Visit>
void SpectralBlock<R>::for_each_weight(Visit const& visit) const {
  Index const per_filter = lanes_.depth / g_.filters;
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    for_each_lane(vector, lanes_.out_vectors, {0, g_.group_outputs()}, [&](Index lane, Index slab, Index o) {
      Index const first = vector * side(views_.weights, 1) + lane, row = slab % g_.groups * g_.group_outputs() + o;
      for (Index k = 0; k < g_.filters; ++k) {
        for (Index c = 0; c < block_.channels.size(); ++c) {
          visit(first + (k * per_filter + c) * lanes_.count, row, (block_.channels.begin + c) * g_.filters + k);
        }
      }
    });
  }
}

template <class R>
void SpectralBlock<R>::set_weights(Matrix<R const> weight) {
  R* const packed = views_.weights.data();
  std::fill_n(packed, views_.weights.size(), R{0});
  for_each_weight([&](Index place, Index row, Index column) { packed[place] = weight(row, column); });
}

template <class R>
bool SpectralBlock<R>::analyse(Fft<R> const& fft, Index vector, Index per_unit, Range planes, Line const& read,
                               simd::SpectrumPlaces<R> const& to) {
  Matrix<R> const lines = matrix_of(views_.lines);
  Index filled = 0;
  for_each_lane(vector, per_unit, planes,
                [&](Index /*lane*/, Index slab, Index plane) { read(slab, plane, lines.row(filled++)); });
  std::fill(lines.row(filled), lines.row(lines.rows), R{0});
  return kernels_.analyse(fft, lines, views_.scratch.data(), to);
}

template <class R>
bool SpectralBlock<R>::load_input(Index h, Line const& read) {
  Index const slot = h % side(views_.ring, 0), vectors = units_ * lanes_.in_vectors;
  bool& is_tame = views_.slot_is_tame(slot);
  if (std::exchange(views_.slot_rows(slot), h) == h) return is_tame;
  is_tame = true;
  for (Index vector = 0; vector < vectors && is_tame; ++vector) {
    is_tame = analyse(
        in_, vector, lanes_.in_vectors, block_.channels, read,
        {&views_.ring(slot, 2 * vector * lanes_.count), 2 * vectors * lanes_.count, g_.out_width, g_.in_step()});
  }
  return is_tame;
}

template <class R>
bool SpectralBlock<R>::load_cotangent(Line const& read) {
  Index const frequency = 2 * lanes_.count;
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    R* const spectrum = &views_.cotangent(vector, 0);
    if (!analyse(out_, vector, lanes_.out_vectors, {0, g_.group_outputs()}, read,
                 {spectrum, frequency, g_.out_width, 1}))
      return false;
    // In Parseval's sum every frequency counts twice, but for those that are their own conjugates.
    for (Index i = 0; i < frequency; ++i) {
      spectrum[i] /= 2;
      if (out_.is_paired()) spectrum[g_.out_width / 2 * frequency + i] /= 2;
    }
  }
  return true;
}

template <class R>
void SpectralBlock<R>::filter(std::vector<int> const& rows, RowSpectra<R> const& spectra, R const* factors,
                              bool makes_y, bool makes_gradient) {
  Index const lanes = lanes_.count, frequency = 2 * units_ * lanes_.in_vectors * lanes;
  Index terms = 0;
  for (Index const h : rows) {
    for (Index alias = 0; alias < g_.in_step(); ++alias)
      views_.terms(terms++) = h % side(views_.ring, 0) * side(views_.ring, 1) + alias * frequency;
  }
  Matrix<R> const filtered = matrix_of(views_.filtered);
  Index const step = lanes_.slabs_per_unit(), weight_pitch = side(views_.weights, 1), sum_pitch = side(views_.sums, 1);
  for_each_piece({0, g_.out_width / 2 + 1}, frequencies_together, [&](Range some) {
    kernels_.filter({spectra.parts.data(), static_cast<Index>(spectra.parts.size()),
                     factors + some.begin * spectra.per_frequency, views_.ring.data(), views_.terms.data(), terms,
                     frequency * g_.in_step(), some, units_, lanes_.in_vectors, g_.filters, filtered.data,
                     filtered.stride});
    for (Index unit = 0; unit < units_; ++unit) {
      R const* const u = filtered.data + unit * lanes_.depth * step;
      Index const vector = unit * lanes_.out_vectors, column = 2 * some.begin * lanes;
      for_each_piece({0, makes_y ? lanes_.depth : 0}, even_piece(lanes_.depth, most_plain_terms), [&](Range piece) {
        kernels_.multiply({u + piece.begin * step, filtered.stride, step, lanes_.across_slabs,
                           &views_.weights(vector, piece.begin * lanes), weight_pitch, &views_.sums(vector, column),
                           sum_pitch, 2 * some.size(), piece.size(), lanes_.out_vectors, piece.begin > 0});
      });
      if (!makes_gradient) continue;
      kernels_.multiply({u, step, filtered.stride, lanes_.across_slabs, &views_.cotangent(vector, column), sum_pitch,
                         &views_.gradient(vector, 0), weight_pitch, lanes_.depth, 2 * some.size(), lanes_.out_vectors,
                         additions_ > 0});
    }
    additions_ += makes_gradient ? 1 : 0;
  });
}

template <class R>
void SpectralBlock<R>::store_output(Line const& write) {
  Matrix<R> const lines = matrix_of(views_.lines);
  for (Index vector = 0; vector < units_ * lanes_.out_vectors; ++vector) {
    kernels_.synthesise(out_, &views_.sums(vector, 0), views_.scratch.data(), lines);
    for_each_lane(vector, lanes_.out_vectors, {0, g_.group_outputs()},
                  [&](Index lane, Index slab, Index o) { write(slab, o, lines.row(lane)); });
  }
}

template <class R>
void SpectralBlock<R>::add_gradient(Matrix<double> totals, bool at_end) {
  if (additions_ < (at_end ? 1 : most_plain_terms / 2)) return;
  R const* const packed = views_.gradient.data();
  for_each_weight([&](Index place, Index row, Index column) { totals(row, column) += 2.0 * packed[place]; });
  additions_ = 0;
}

template class SpectralBlock<float>;
template class SpectralBlock<double>;

}  // namespace shardops::disco
