#include <algorithm>
#include <numeric>

#include "shardops/exec/host_control.hpp"
#include "shardops/ops/disco/host/filters_first.hpp"
#include "shardops/ops/disco/host/spectral_block.hpp"
#include "shardops/ops/disco/host/tiled_block.hpp"

namespace shardops::disco {
namespace {

/// Chooses for each row between Fourier space, Winograd's tiles, and the direct sums of filters first.
template <class T>
class HostFourier final : public HostFiltersFirst<T> {
  using Base = HostFiltersFirst<T>;
  using R = Real<T>;

 public:
  HostFourier(Space const& space, Problem const& problem)
      : Base(space, problem, RingContent::arcs, block_bytes(problem)),
        blocks_(layout_of(problem)),
        in_(problem.geometry.width),
        out_(problem.geometry.out_width) {}

  static bool applies(Problem const& problem) { return Base::applies(problem) && problem.azimuth_ranks == 1; }
  static bool pays(Problem const& problem) {
    Geometry const& g = problem.geometry;
    double const saving = problem.psi.wide.host.saving;
    double const direct = problem.psi.entries * host_tap_cost(g, problem.psi.traits) +
                          real(g.out_height * g.group_outputs()) * real(g.filters * g.out_step());
    bool const may_mix_first = problem.options.algorithm != DiscoAlgorithm::filters_first && !problem.weight_gradient;
    Problem whole = problem;
    whole.pass = {{0, g.slabs()}, {0, g.group_channels()}};
    whole.reach.depth = problem.psi.depth;
    return saving > 0.03 * direct && !(may_mix_first && host_mixing_first_pays(problem, saving)) &&
           SpectralBlock<R>::bytes(layout_of(whole)) <= block_limit(problem);
  }
  static KernelMemory memory(Problem const& problem) {
    KernelMemory memory = Base::memory(problem, RingContent::arcs, block_bytes(problem));
    memory.held_bytes += std::min(problem.wide.host.arcs * arc_bytes(problem), spectra_limit(problem));
    return memory;
  }
  std::string method() const override { return "filters_first simd fourier"; }

  void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) override {
    Base::set_psi(space, psi, arcs);
    choose_rows();
    Range const all = this->problem_.patch.out_rows;
    std::vector<bool> is_direct(all.size(), true);
    for (Rows* const kind : {&wide_, &narrow_}) {
      kind->filters = map_rows({0, kind->count()}, [&](Index i) {
        std::vector<Tap> const taps = psi.taps(all.begin + kind->rows[i]);
        return kind == &wide_ ? row_spectra<R>(this->geometry_, taps)
                              : row_points<R>(this->geometry_, taps, this->programs_[kind->rows[i]].reach);
      });
      kind->factors = join("shardops::disco::spectra", kind->filters, &RowFilters<R>::factors);
      for (Index i = 0; i < kind->count(); ++i) {
        kind->filters[i].data = kind->factors.rows[i];
        is_direct[kind->rows[i]] = false;
      }
    }
    std::vector<Range> direct;
    for (Index row = 0; row < all.size(); ++row) {
      if (!is_direct[row]) continue;
      if (direct.empty() || direct.back().end != row) direct.push_back({row, row});
      ++direct.back().end;
    }
    this->cut_into_bands(direct);
  }

 private:
  using Worker = typename Base::Worker;

  /// Those that go through one transform, in order.
  struct Rows {
    Index count() const { return static_cast<Index>(rows.size()); }

    std::vector<Index> rows;
    std::vector<RowFilters<R>> filters;
    RaggedRows<R> factors;
  };

  static BlockLayout layout_of(Problem const& problem) {
    return {problem.geometry, Lanes(problem.geometry, problem.pass, sizeof(R)), greater<Index>(problem.reach.depth, 1),
            problem.weight_gradient};
  }
  static Index block_limit(Problem const& problem) { return problem.workspace_limit() / 2 / host_workers(); }
  static bool has_spectra(Problem const& problem) { return problem.psi.wide.host.arcs > 0; }
  /// Whether the narrowest stencil of three arcs would gain from them.
  static bool has_tiles(Problem const& problem) {
    BlockLayout const layout = layout_of(problem);
    return host_tile_saving(problem.geometry, problem.psi.traits, layout.lanes, 9 * problem.psi.traits.cover, 3, 1) >
               0 &&
           layout.slots <= most_tiled_arcs && TiledBlock<R>::bytes(layout) <= block_limit(problem);
  }
  static Index block_bytes(Problem const& problem) {
    return greater(has_spectra(problem) ? SpectralBlock<R>::bytes(layout_of(problem)) : 0,
                   has_tiles(problem) ? TiledBlock<R>::bytes(layout_of(problem)) : 0);
  }
  static double arc_bytes(Problem const& problem) {
    Geometry const& g = problem.geometry;
    return real((g.out_width / 2 + 1) * g.in_step() * g.filters) * (problem.psi.traits.mirrored ? 1 : 2) * sizeof(R);
  }
  /// A plan with gradients has up to three kernels.
  static double spectra_limit(Problem const& problem) {
    return real(problem.workspace_limit()) / (problem.options.gradients ? 6 : 2);
  }

  /// Of the wide rows it takes those that save most, as far as their spectra fit.
  void choose_rows() {
    Problem const& problem = this->problem_;
    Geometry const& g = problem.geometry;
    bool const tiles = has_tiles(problem);
    std::vector<std::pair<double, Index>> savings;
    for (Index row = 0; row < problem.patch.out_rows.size(); ++row) {
      RowProgram<R> const& program = this->programs_[row];
      auto const arcs = static_cast<Index>(program.rows.size());
      if (arcs == 0) continue;
      double const saving =
          has_spectra(problem) ? host_fourier_saving(g, problem.psi.traits, real(program.taps), arcs) : 0;
      if (tiles &&
          host_tile_saving(g, problem.psi.traits, blocks_.lanes, real(program.taps), arcs, program.reach) > saving) {
        narrow_.rows.push_back(row);
      } else if (saving > 0) {
        savings.emplace_back(saving / real(arcs), row);
      }
    }
    std::sort(savings.rbegin(), savings.rend());
    double bytes = 0;
    for (auto const& [saving, row] : savings) {
      bytes += real(this->programs_[row].rows.size()) * arc_bytes(problem);
      if (bytes > spectra_limit(problem)) break;
      wide_.rows.push_back(row);
    }
    std::sort(wide_.rows.begin(), wide_.rows.end());
  }

  Index block_slabs() const { return blocks_.lanes.units * blocks_.lanes.slabs_per_unit(); }
  Index count_blocks(Pass const& pass) const { return ceil_div(pass.slabs.size(), block_slabs()); }

  /// A band has to fill its ring, so there are only enough to share the blocks evenly.
  Index count_bands(Rows const& kind, Pass const& pass) const {
    Index const workers = this->workers_, blocks = count_blocks(pass);
    if (workers == 1 || blocks >= 8 * workers) return lesser<Index>(kind.count(), 1);
    Index const even = workers / std::gcd(workers, blocks);
    return lesser(kind.count(), even * clamped<Index>(kind.count() / (even * 8 * blocks_.slots), 1, 4));
  }

  Index count_own_tasks(Pass const& pass) const override {
    return count_blocks(pass) * (count_bands(wide_, pass) + count_bands(narrow_, pass));
  }

  void run_own_task(Worker& worker, Index task, Progress& progress) const override {
    Pass const& pass = worker.operands->pass;
    Index const blocks = count_blocks(pass), wide_bands = count_bands(wide_, pass), band = task / blocks;
    Index const first = pass.slabs.begin + task % blocks * block_slabs();
    Pass const planes{{first, lesser(first + block_slabs(), pass.slabs.end)}, pass.channels};
    if (band < wide_bands) {
      SpectralBlock<R> block(blocks_, in_.fft(), out_.fft(), planes, worker.block);
      make_rows(worker, block, planes, wide_, even_part(wide_.count(), wide_bands, band), progress);
    } else {
      TiledBlock<R> block(blocks_, planes, worker.block);
      make_rows(worker, block, planes, narrow_,
                even_part(narrow_.count(), count_bands(narrow_, pass), band - wide_bands), progress);
    }
  }

  void make_rows(Worker& worker, LaneBlock<R>& block, Pass const& planes, Rows const& kind, Range band,
                 Progress& progress) const {
    Geometry const& g = this->geometry_;
    Matrix<double> const totals(worker.weight_totals, g.outputs, g.group_channels() * g.filters);
    if (worker.operands->makes_y()) block.set_weights({this->weight_.data(), totals.rows, totals.columns});
    // Rows that must be summed directly wait for their neighbours, with which they share a ring.
    Range refused;
    auto const sum_refused = [&] {
      for (Index slab = planes.slabs.begin; slab < planes.slabs.end && !refused.empty(); ++slab)
        this->make_band(worker, slab, refused);
    };
    for (Index i = band.begin; i < band.end && !is_interrupted(); ++i) {
      Index const row = kind.rows[i];
      if (!make_tame_row(block, *worker.operands, row, kind.filters[i])) {
        if (refused.end != row || refused.size() >= 8 * blocks_.slots) {
          sum_refused();
          refused.begin = row;
        }
        refused.end = row + 1;
      }
      block.add_gradient(totals, i + 1 == band.end);
      progress.advance(planes.planes());
      heartbeat();
    }
    sum_refused();
  }

  bool make_tame_row(LaneBlock<R>& block, Operands<T> const& operands, Index row, RowFilters<R> const& filters) const {
    for (Index const h : filters.rows) {
      auto const read = [&](Index slab, Index channel, R* line) {
        this->load_circle(operands, h, operands.plane(slab, channel), line);
      };
      if (!block.load_input(filters, h, read)) return false;
    }
    auto const read_cotangent = [&](Index slab, Index o, R* line) {
      std::copy_n(&operands.cotangent(slab, o, row, 0), out_.width, line);
    };
    if (operands.makes_weight_gradient() && !block.load_cotangent(filters, read_cotangent)) return false;
    block.filter(filters, operands.makes_y(), operands.makes_weight_gradient());
    if (!operands.makes_y()) return true;
    block.store_output(filters, [&](Index slab, Index o, R* line) {
      this->store(operands, slab, operands.pass.channels, row, o, line, 1);
    });
    return true;
  }

  BlockLayout blocks_;
  FftTables<R> in_, out_;
  Rows wide_, narrow_;
};

}  // namespace

Entry host_fourier() { return Entry::of<HostFourier>("host_fourier", Kernel::simd); }

}  // namespace shardops::disco
