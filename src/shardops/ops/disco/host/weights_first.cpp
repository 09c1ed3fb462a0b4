#include <algorithm>

#include "shardops/ops/disco/host/ring.hpp"

namespace shardops::disco {
namespace {

/// The ring holds the K mixtures of the channels for each of a few outputs, and the filters add those up.
template <class T>
class HostWeightsFirst final : public RingKernel<T> {
 public:
  HostWeightsFirst(Space const& /*space*/, Problem const& problem) : RingKernel<T>(problem, layout_of(problem)) {}

  static bool applies(Problem const& problem) {
    return problem.options.algorithm != DiscoAlgorithm::filters_first && !problem.weight_gradient;
  }
  static bool pays(Problem const& problem) { return host_mixing_first_pays(problem, 0); }
  static KernelMemory memory(Problem const& problem) {
    RingLayout const layout = layout_of(problem);
    BasisTraits const& traits = problem.psi.traits;
    double const factors = problem.points * traits.cover / (traits.mirrored && layout.folds ? 2 : 1);
    double const rows = real(problem.patch.out_rows.size());
    double const steps = traits.dense ? 2 * rows + problem.points / real(2 * greater<Index>(problem.reach.depth, 1))
                                      : rows * real(problem.geometry.out_step());
    // Blocks of lines are seldom full, and their rims feed fewer lines still.
    return RingKernel<T>::memory_with(problem, layout, factors / (traits.dense ? 4 : 1.5), steps);
  }
  std::string method() const override { return layout_.thin ? "weights_first simd thin" : "weights_first simd gemm"; }

 private:
  using R = Real<T>;
  using Worker = typename RingKernel<T>::Worker;
  using RingKernel<T>::geometry_;
  using RingKernel<T>::layout_;

  static RingLayout layout_of(Problem const& problem) {
    Geometry const& g = problem.geometry;
    RingLayout layout = ring_layout(problem, RingContent::mixtures, g.group_outputs());
    layout.folds = g.in_step() == 1 && layout.positions == g.period();
    layout.thin = lesser(g.group_outputs() * g.filters, g.group_channels()) < least_gemm_side;
    layout.channels_per_store = even_piece(problem.pass.channels.size(), most_products * terms_per_product);
    layout.channels_per_product = even_piece(layout.channels_per_store, terms_per_product);
    layout.factor = layout.channels_per_product * g.in_step() * layout.line;
    layout.to_totals = g.out_step() * layout.out_line + simd::most_lines * layout.line;
    layout.sums = 2 * layout.to_totals;
    return layout;
  }

  void fill_slot(Worker const& worker, Index h) const override {
    Index const filters = geometry_.filters;
    Index const stride = geometry_.in_step() * layout_.line;
    Index const reach = ceil_div(this->reach_.of(h), geometry_.in_step());
    Range const used{(layout_.pad - reach) / 16 * 16, layout_.pad + layout_.positions + reach};
    Matrix<R const> const weight(this->weight_.data(), geometry_.outputs * filters, geometry_.group_channels());
    Range const mixtures{(this->first_output(worker) + worker.channels.begin) * filters,
                         (this->first_output(worker) + worker.channels.end) * filters};
    Range const all = worker.inputs;
    for_each_piece(all, layout_.channels_per_product, [&](Range some) {
      for (Index i = 0; i < some.size(); ++i) this->load_lines(worker, h, some.begin + i, worker.factor + i * stride);
      for (Index first = used.begin; first < stride; first += layout_.line) {
        this->multiply(weight.block(mixtures, some), {worker.factor + first, some.size(), used.size(), stride},
                       {this->slot(worker, h) + first, mixtures.size(), used.size(), stride}, some.begin > all.begin);
      }
    });
  }

  void make_row(Worker const& worker, Index row) const override {
    for (Index i = 0; i < worker.channels.size(); ++i) {
      std::fill_n(worker.sums, geometry_.out_step() * layout_.out_line, R{0});
      this->execute(row, 0, {worker.ring + i * layout_.channel_stride, 1, layout_.positions},
                    {worker.sums, 1, layout_.positions});
      this->store(worker, row, worker.channels.begin + i, worker.sums);
    }
  }
};

}  // namespace

Entry host_weights_first() { return Entry::of<HostWeightsFirst>("host_weights_first", Kernel::simd); }

}  // namespace shardops::disco
