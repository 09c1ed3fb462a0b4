#include "shardops/ops/disco/host/filters_first.hpp"

namespace shardops::disco {
namespace {

/// Filters first, but it wraps round the circle as it reads. Lines then need no padding, which for filters that reach
/// far would double the copying and the cache they take. In return filters share no loads.
template <class T>
class HostCircular final : public HostFiltersFirst<T> {
  using Base = HostFiltersFirst<T>;
  using R = Real<T>;

 public:
  HostCircular(Space const& space, Problem const& problem) : Base(space, problem, RingContent::circles) {}

  static bool applies(Problem const& problem) {
    return Base::applies(problem) && problem.geometry.in_step() == 1 && problem.azimuth_ranks == 1;
  }
  static bool pays(Problem const& problem) {
    // In multiply-adds of a GEMM: a tap's own load, the search for the seam, and a point of padding.
    constexpr double load = 3;
    constexpr double seam = 0.2;
    constexpr double padding = 20;
    PsiSummary const& psi = problem.psi;
    double const taps = psi.entries * real(problem.geometry.period());
    double const padded_tap =
        std::max(host_tap_cost(problem.geometry, psi.traits), load / std::max(psi.traits.cover, 1.0));
    return taps * (load + seam) < taps * padded_tap + real(psi.padding) * padding;
  }
  static KernelMemory memory(Problem const& problem) { return Base::memory(problem, RingContent::circles); }

 private:
  void load_lines(typename Base::Worker const& worker, Index h, Index channel, R* line) const override {
    Index const width = this->geometry_.width;
    this->load_circle(*worker.operands, h, worker.operands->plane(worker.slab, channel), line);
    std::copy_n(line, lesser(simd::most_lanes, width), line + width);
  }

  void execute(Index row, Index list, Matrix<R const> ring, Matrix<R> out) const override {
    Range const steps = this->programs_[row].lists[list];
    for (Index i = steps.begin; i < steps.end; ++i) {
      Step const& step = this->steps_.rows[row][i];
      if (step.kind == Step::Kind::sum) {
        simd::sum_circles(step.sums, this->offsets_.rows[row] + step.first_offset,
                          this->factors_.rows[row] + step.first_factor, ring, out);
      } else {
        for (Index c = 0; c < out.rows; ++c) this->wrap_or_carry(step, out.row(c));
      }
    }
  }
};

}  // namespace

Entry host_circular() { return Entry::of<HostCircular>("host_circular", Kernel::simd); }

}  // namespace shardops::disco
