#pragma once

#include <algorithm>

#include "shardops/exec/gemm/dots_simd.hpp"
#include "shardops/ops/disco/host/ring.hpp"

namespace shardops::disco {

/// The ring holds rows of x. The K filtered lines of a few channels go from the cache straight into the product with
/// the weights.
template <class T>
class HostFiltersFirst : public RingKernel<T> {
 public:
  HostFiltersFirst(Space const& /*space*/, Problem const& problem, RingContent content = RingContent::arcs,
                   Index block_bytes = 0)
      : RingKernel<T>(problem, layout_of(problem, content, block_bytes)) {}

  static bool applies(Problem const& problem) { return problem.options.algorithm != DiscoAlgorithm::weights_first; }
  static KernelMemory memory(Problem const& problem, RingContent content = RingContent::arcs, Index block_bytes = 0) {
    RingLayout const layout = layout_of(problem, content, block_bytes);
    BasisTraits const& traits = problem.psi.traits;
    Index const filters = problem.geometry.filters;
    bool const circles = content == RingContent::circles;
    bool const dense = traits.dense && !circles;
    bool const folded = traits.mirrored && layout.folds;
    bool const apart = folded && !simd::odd_lines_can_join() && filters > 1;
    Index const block = simd::most_lines + (folded && !apart ? simd::most_odd_lines : 0);
    Index const blocks = dense ? greater<Index>(ceil_div(filters, block), apart ? 2 : 1) : filters;
    double const offsets = problem.points * (dense ? real(blocks) : traits.cover) * (circles ? 2 : 1);
    double const lists = real(problem.patch.out_rows.size() * problem.geometry.out_step());
    return RingKernel<T>::memory_with(problem, layout, offsets, lists * real(blocks) + offsets / 512);
  }
  std::string method() const override { return layout_.thin ? "filters_first simd thin" : "filters_first simd gemm"; }

 protected:
  using R = Real<T>;
  using Worker = typename RingKernel<T>::Worker;
  using RingKernel<T>::geometry_;
  using RingKernel<T>::layout_;

 private:
  static RingLayout layout_of(Problem const& problem, RingContent content, Index block_bytes) {
    Geometry const& g = problem.geometry;
    RingLayout layout = ring_layout(problem, content, most_products * greater<Index>(1, terms_per_product / g.filters));
    layout.folds = g.out_step() == 1 && content == RingContent::arcs;
    // Only a GEMM stays accurate at any depth.
    layout.thin = lesser(g.group_outputs(), g.group_channels() * g.filters) < least_gemm_side && g.filters <= 256;
    layout.channels_per_product = even_piece(layout.channels, terms_per_product / g.filters);
    layout.channels_per_store = layout.channels;
    layout.to_totals = layout.channels_per_product * g.filters * layout.out_line;
    layout.factor = 2 * layout.to_totals;
    layout.sums = g.out_step() * g.group_outputs() * layout.out_line;
    layout.cotangent = problem.weight_gradient ? layout.sums : 0;
    layout.weight_totals = problem.weight_gradient ? g.weights() : 0;
    layout.block_bytes = block_bytes;
    return layout;
  }

  void load(Worker const& worker, Index h, Index i) const {
    this->load_lines(worker, h, worker.channels.begin + i, this->slot(worker, h) + i * layout_.channel_stride);
  }

  /// If all that the band reads fits the ring, copies it in the order of memory. A scattered psi would ask for the rows
  /// at random.
  void preload(Worker const& worker, Range band) const override {
    Range rows{geometry_.height, 0};
    for (Index row = band.begin; row < band.end; ++row) {
      std::vector<int> const& read = this->programs_[row].rows;
      if (!read.empty()) rows = {lesser<Index>(rows.begin, read.front()), greater<Index>(rows.end, read.back() + 1)};
    }
    if (rows.size() > layout_.slots) return;
    for (Index i = 0; i < worker.channels.size(); ++i) {
      for (Index h = rows.begin; h < rows.end; ++h) load(worker, h, i);
    }
    for (Index h = rows.begin; h < rows.end; ++h) worker.slot_rows[h % layout_.slots] = h;
  }

  void fill_slot(Worker const& worker, Index h) const override {
    for (Index i = 0; i < worker.channels.size(); ++i) load(worker, h, i);
  }

  /// As lines like those of the sums, with zeros for the columns of other ranks.
  void load_cotangent(Worker const& worker, Index row) const {
    Range const columns = this->problem_.patch.out_columns;
    Index const step = geometry_.out_step();
    for (Index o = 0; o < geometry_.group_outputs(); ++o) {
      T const* const from = &worker.operands->cotangent(worker.slab, o, row, 0);
      R* line = worker.cotangent + o * step * layout_.out_line;
      if (step == 1) {
        std::copy_n(from, columns.size(), line);
        continue;
      }
      for (Index phase = 0; phase < step; ++phase, line += layout_.out_line) {
        for (Index p = 0, i = phase - columns.begin % step; p < layout_.positions; ++p, i += step) {
          line[p] = i >= 0 && i < columns.size() ? static_cast<R>(from[i]) : R{0};
        }
      }
    }
  }

  void make_row(Worker const& worker, Index row) const override {
    Index const filters = geometry_.filters;
    Index const line = layout_.out_line;
    Index const lines = geometry_.out_step() * line;
    Index const positions = layout_.positions;
    Range const outputs{this->first_output(worker), this->first_output(worker) + geometry_.group_outputs()};
    Matrix<R const> const weight(this->weight_.data(), geometry_.outputs, geometry_.group_channels() * filters);
    Matrix<double> const totals(worker.weight_totals, weight.rows, weight.columns);
    bool const makes_y = worker.operands->makes_y();
    bool const has_terms = worker.operands->makes_weight_gradient() && !this->programs_[row].rows.empty();
    if (has_terms) load_cotangent(worker, row);
    for (Index phase = 0; phase < geometry_.out_step(); ++phase) {
      for_each_piece(worker.channels, layout_.channels_per_product, [&](Range some) {
        R const* const first = worker.ring + (some.begin - worker.channels.begin) * layout_.channel_stride;
        this->execute(row, phase, {first, some.size(), positions, layout_.channel_stride},
                      {worker.factor, some.size(), positions, filters * line});
        Range const terms{some.begin * filters, some.end * filters};
        if (has_terms) {
          simd::add_dots<R>({worker.cotangent + phase * line, lines, worker.factor, nullptr, line,
                             totals.block(outputs, terms), positions});
        }
        if (!makes_y) return;
        this->multiply(weight.block(outputs, terms), {worker.factor, some.size() * filters, positions, line},
                       {worker.sums + phase * line, outputs.size(), positions, lines},
                       some.begin > worker.channels.begin);
      });
    }
    for (Index o = 0; makes_y && o < outputs.size(); ++o) this->store(worker, row, o, worker.sums + o * lines);
  }
};

}  // namespace shardops::disco
