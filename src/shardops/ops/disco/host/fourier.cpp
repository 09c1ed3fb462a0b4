#include <algorithm>
#include <numeric>

#include "shardops/exec/host_control.hpp"
#include "shardops/ops/disco/host/filters_first.hpp"
#include "shardops/ops/disco/host/spectral_block.hpp"

namespace shardops::disco {
namespace {

/// Filters first, with the rows that have wide arcs in Fourier space, where the weights are applied too.
template <class T>
class HostFourier final : public HostFiltersFirst<T> {
  using Base = HostFiltersFirst<T>;
  using R = Real<T>;

 public:
  HostFourier(Space const& space, Problem const& problem)
      : Base(space, problem, RingContent::arcs, block_bytes(problem)),
        spectral_(layout_of(problem, problem.pass, problem.reach.depth)),
        in_(problem.geometry.width),
        out_(problem.geometry.out_width) {}

  static bool applies(Problem const& problem) { return Base::applies(problem) && problem.azimuth_ranks == 1; }
  static bool pays(Problem const& problem) {
    Geometry const& g = problem.geometry;
    double const saving = problem.psi.wide.host.saving;
    double const direct = problem.psi.entries * host_tap_cost(g, problem.psi.traits) +
                          real(g.out_height * g.group_outputs()) * real(g.filters * g.out_step());
    bool const may_mix_first = problem.options.algorithm != DiscoAlgorithm::filters_first && !problem.weight_gradient;
    Pass const all{{0, g.slabs()}, {0, g.group_channels()}};
    return saving > 0.03 * direct && !(may_mix_first && host_mixing_first_pays(problem, saving)) &&
           SpectralBlock<R>::bytes(layout_of(problem, all, problem.psi.depth)) <=
               problem.workspace_limit() / 2 / host_workers();
  }
  static KernelMemory memory(Problem const& problem) {
    KernelMemory memory = Base::memory(problem, RingContent::arcs, block_bytes(problem));
    memory.held_bytes += std::min(problem.wide.host.arcs * arc_bytes(problem), spectra_limit(problem));
    return memory;
  }
  std::string method() const override { return "filters_first simd fourier"; }

  void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) override {
    Base::set_psi(space, psi, arcs);
    choose_wide_rows();
    spectra_ = map_rows({0, static_cast<Index>(wide_rows_.size())}, [&](Index i) {
      return row_spectra<R>(this->geometry_, psi.taps(this->problem_.patch.out_rows.begin + wide_rows_[i]));
    });
    spectra_factors_ = join("shardops::disco::spectra", spectra_, &RowSpectra<R>::factors);
    std::vector<Range> direct;
    Index first = 0;
    for (Index const row : wide_rows_) {
      if (row > first) direct.push_back({first, row});
      first = row + 1;
    }
    direct.push_back({first, this->problem_.patch.out_rows.size()});
    this->cut_into_bands(direct);
  }

 private:
  using Worker = typename Base::Worker;

  static SpectralLayout layout_of(Problem const& problem, Pass const& pass, Index depth) {
    return {problem.geometry, Lanes(problem.geometry, pass, sizeof(R)), greater<Index>(depth, 1),
            problem.weight_gradient};
  }
  static Index block_bytes(Problem const& problem) {
    if (problem.psi.wide.host.arcs == 0) return 0;
    return SpectralBlock<R>::bytes(layout_of(problem, problem.pass, problem.reach.depth));
  }
  static double arc_bytes(Problem const& problem) {
    Geometry const& g = problem.geometry;
    return real((g.out_width / 2 + 1) * g.in_step() * g.filters) * (problem.psi.traits.mirrored ? 1 : 2) * sizeof(R);
  }
  /// A plan with gradients has up to three kernels.
  static double spectra_limit(Problem const& problem) {
    return real(problem.workspace_limit()) / (problem.options.gradients ? 6 : 2);
  }

  /// Those that save most, as far as their spectra fit.
  void choose_wide_rows() {
    if (this->layout_.spectra_bytes == 0) return;
    Problem const& problem = this->problem_;
    std::vector<std::pair<double, Index>> savings;
    for (Index row = 0; row < problem.patch.out_rows.size(); ++row) {
      RowProgram<R> const& program = this->programs_[row];
      auto const arcs = static_cast<Index>(program.rows.size());
      double const saving = host_fourier_saving(this->geometry_, problem.psi.traits, real(program.taps), arcs);
      if (saving > 0) savings.emplace_back(saving / real(arcs), row);
    }
    std::sort(savings.rbegin(), savings.rend());
    double bytes = 0;
    for (auto const& [saving, row] : savings) {
      bytes += real(this->programs_[row].rows.size()) * arc_bytes(problem);
      if (bytes > spectra_limit(problem)) break;
      wide_rows_.push_back(row);
    }
    std::sort(wide_rows_.begin(), wide_rows_.end());
  }

  Index block_slabs() const { return spectral_.lanes.units * spectral_.lanes.slabs_per_unit(); }

  /// A band has to fill its ring, so there are only enough to share the blocks evenly.
  Index count_bands(Pass const& pass) const {
    auto const rows = static_cast<Index>(wide_rows_.size());
    Index const workers = this->workers_, blocks = ceil_div(pass.slabs.size(), block_slabs());
    if (workers == 1 || blocks >= 8 * workers) return lesser<Index>(rows, 1);
    Index const even = workers / std::gcd(workers, blocks);
    return lesser(rows, even * clamped<Index>(rows / (even * 8 * spectral_.slots), 1, 4));
  }

  Index count_own_tasks(Pass const& pass) const override {
    return ceil_div(pass.slabs.size(), block_slabs()) * count_bands(pass);
  }

  void run_own_task(Worker& worker, Index task, Progress& progress) const override {
    Operands<T> const& operands = *worker.operands;
    Geometry const& g = this->geometry_;
    Index const bands = count_bands(operands.pass);
    Range const band = even_part(static_cast<Index>(wide_rows_.size()), bands, task % bands);
    Index const first = operands.pass.slabs.begin + task / bands * block_slabs();
    Pass const block{{first, lesser(first + block_slabs(), operands.pass.slabs.end)}, operands.pass.channels};
    SpectralBlock<R> spectral(spectral_, in_.fft(), out_.fft(), block, worker.spectra);
    Matrix<double> const totals(worker.weight_totals, g.outputs, g.group_channels() * g.filters);
    if (operands.makes_y()) spectral.set_weights({this->weight_.data(), totals.rows, totals.columns});

    // Rows that must be summed directly wait for their neighbours, with which they share a ring.
    Range refused;
    auto const sum_refused = [&] {
      for (Index slab = block.slabs.begin; slab < block.slabs.end && !refused.empty(); ++slab)
        this->make_band(worker, slab, refused);
    };
    for (Index i = band.begin; i < band.end && !is_interrupted(); ++i) {
      Index const row = wide_rows_[i];
      if (!make_wide_row(spectral, operands, i)) {
        if (refused.end != row || refused.size() >= 8 * spectral_.slots) {
          sum_refused();
          refused.begin = row;
        }
        refused.end = row + 1;
      }
      spectral.add_gradient(totals, i + 1 == band.end);
      progress.advance(block.planes());
      heartbeat();
    }
    sum_refused();
  }

  bool make_wide_row(SpectralBlock<R>& spectral, Operands<T> const& operands, Index i) const {
    Index const row = wide_rows_[i];
    std::vector<int> const& rows = this->programs_[row].rows;
    for (Index const h : rows) {
      auto const read = [&](Index slab, Index channel, R* line) {
        this->load_circle(operands, h, operands.plane(slab, channel), line);
      };
      if (!spectral.load_input(h, read)) return false;
    }
    auto const read_cotangent = [&](Index slab, Index o, R* line) {
      std::copy_n(&operands.cotangent(slab, o, row, 0), out_.width, line);
    };
    if (operands.makes_weight_gradient() && !spectral.load_cotangent(read_cotangent)) return false;
    spectral.filter(rows, spectra_[i], spectra_factors_.rows[i], operands.makes_y(), operands.makes_weight_gradient());
    if (!operands.makes_y()) return true;
    spectral.store_output(
        [&](Index slab, Index o, R* line) { this->store(operands, slab, operands.pass.channels, row, o, line, 1); });
    return true;
  }

  SpectralLayout spectral_;
  FftTables<R> in_, out_;
  std::vector<Index> wide_rows_;
  std::vector<RowSpectra<R>> spectra_;
  RaggedRows<R> spectra_factors_;
};

}  // namespace

Entry host_fourier() { return Entry::of<HostFourier>("host_fourier", Kernel::simd); }

}  // namespace shardops::disco
