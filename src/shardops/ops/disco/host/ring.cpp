#include "shardops/ops/disco/host/ring.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/panels.hpp"
#include "shardops/exec/host_control.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/ops/disco/device/copies.hpp"

namespace shardops::disco {
namespace {

constexpr Index line_alignment = 16;

/// An odd number of aligned blocks, so that lines spread over the sets of a cache.
Index spaced(Index size) { return (ceil_div(size, line_alignment) | 1) * line_alignment; }

/// Cuts rows into bands that have about this `share` of the work.
void append_bands(std::vector<Range>& bands, std::vector<double> const& work, Range rows, double share) {
  double done = 0, due = share;
  for (Index row = rows.begin; row < rows.end; ++row) {
    done += work[row];
    if (row + 1 < rows.end && done + work[row + 1] / 2 < due) continue;
    bands.push_back({std::exchange(rows.begin, row + 1), row + 1});
    due += share;
  }
}

/// It pays where there is little arithmetic for each value, and y is written once and too large to stay in the cache.
bool should_stream(Problem const& problem, RingLayout const& layout) {
  Geometry const& g = problem.geometry;
  Index const values = g.batch * g.outputs * problem.patch.out_rows.size() * problem.patch.out_columns.size();
  return layout.thin && layout.channels_per_store == g.group_channels() && values >= Index{1} << 20;
}

}  // namespace

RingLayout ring_layout(Problem const& problem, RingContent content, Index most_channels) {
  Geometry const& g = problem.geometry;
  ReachSummary const& reach = problem.reach;
  bool const mixed = content == RingContent::mixtures;
  RingLayout layout{content, g.positions(problem.patch.out_columns).size()};
  if (content != RingContent::circles) layout.pad = round_up(ceil_div(reach.widest(), g.in_step()), line_alignment);
  layout.line = spaced(layout.positions + 2 * layout.pad + simd::line_overrun + simd::most_lines);
  layout.out_line = spaced(layout.positions + simd::line_overrun);
  // With most of the rows it may as well have all, so that none is copied twice.
  layout.slots = greater<Index>(4 * reach.depth > 3 * reach.span ? reach.span : reach.depth, 1);
  layout.channel_stride = g.in_step() * layout.line * (mixed ? g.filters : 1);
  Index const budget = lesser(Index{4} << 20, problem.workspace_limit() / host_workers() / 2) / problem.real_bytes();
  layout.channels = even_piece(mixed ? g.group_outputs() : problem.pass.channels.size(),
                               lesser(most_channels, budget / (layout.slots * layout.channel_stride)));
  layout.slot_stride = spaced(layout.channels * layout.channel_stride);
  return layout;
}

template <class T>
RingKernel<T>::RingKernel(Problem const& problem, RingLayout const& layout)
    : problem_(problem),
      geometry_(problem.geometry),
      layout_(layout),
      weight_("shardops::disco::weight", problem.kept_weights()),
      workers_(count_workers(problem, layout)),
      residuals_("shardops::disco::residuals", count_residuals(problem, layout)),
      streams_(should_stream(problem, layout)),
      small_products_(panel_columns<R>(1) > 0) {}

template <class T>
Index RingKernel<T>::worker_bytes(RingLayout const& layout) {
  return round_up(Workspace::bytes_for([&](Workspace& workspace) { return Worker(workspace, layout); }), 64);
}

/// Fewer than the threads only if memory is short. The rings are the working copy of x.
template <class T>
Index RingKernel<T>::count_workers(Problem const& problem, RingLayout const& layout) {
  Index const planes = problem.geometry.batch * problem.geometry.channels;
  Index const shard = planes * problem.patch.rows.size() * problem.patch.columns.size() * Index{sizeof(T)};
  return clamped<Index>((problem.workspace_limit() + shard) / worker_bytes(layout), 1, host_workers());
}

template <class T>
KernelMemory RingKernel<T>::memory_with(Problem const& problem, RingLayout const& layout, double offsets,
                                        double steps) {
  BasisTraits const& traits = problem.psi.traits;
  double const factors = problem.points * traits.cover / (traits.mirrored && layout.folds ? 2 : 1);
  double const reals = real(problem.kept_weights()) + real(count_residuals(problem, layout)) + factors;
  return {reals * sizeof(R) + offsets * sizeof(Index) + steps * sizeof(Step),
          count_workers(problem, layout) * worker_bytes(layout)};
}

template <class T>
void RingKernel<T>::set_psi(Space const& /*space*/, PsiRows const& psi, Arcs const& arcs) {
  reach_ = psi.reach;
  arcs_ = arcs;
  programs_ =
      map_rows(problem_.patch.out_rows, [&](Index t) { return compile_row<R>(geometry_, layout_, psi.taps(t)); });
  steps_ = join("shardops::disco::steps", programs_, &RowProgram<R>::steps);
  offsets_ = join("shardops::disco::offsets", programs_, &RowProgram<R>::offsets);
  factors_ = join("shardops::disco::psi", programs_, &RowProgram<R>::factors);

  cut_into_bands({Range{0, problem_.patch.out_rows.size()}});
}

/// Enough to keep all workers busy to the end, and none of more than a fraction of a second.
template <class T>
void RingKernel<T>::cut_into_bands(std::vector<Range> const& runs) {
  Index const channels = problem_.pass.channels.size();
  Index const filtered = layout_.mixed() ? geometry_.group_outputs() : channels;
  double const mixing = real(channels * geometry_.group_outputs() * geometry_.filters * geometry_.out_step());
  std::vector<double> work;
  work.reserve(programs_.size());
  for (auto const& program : programs_) work.push_back(program.work * real(filtered) + mixing);
  auto const work_of = [&](Range run) {
    return std::accumulate(work.begin() + run.begin, work.begin() + run.end, 0.0);
  };
  double total = 0;
  for (Range const run : runs) total += work_of(run);
  Index const for_balance = workers_ == 1 ? 1 : ceil_div(8 * workers_, problem_.pass.slabs.size());
  Index const count = greater(for_balance, static_cast<Index>(total * real(layout_.positions) / 1e10));
  bands_.clear();
  for (Range const run : runs) append_bands(bands_, work, run, total / real(count));
}

template <class T>
void RingKernel<T>::set_weights(Space const& space, In<T, 3> weight) {
  copy_weights<T>(space, weight, weight_, layout_.mixed());
}

template <class T>
void RingKernel<T>::run(Space const& /*space*/, Operands<T> const& operands, Workspace workspace,
                        Progress& progress) const {
  Pass const& pass = operands.pass;
  auto const bands = static_cast<Index>(bands_.size());
  Index const own_tasks = count_own_tasks(pass), tasks = own_tasks + pass.slabs.size() * bands;
  std::atomic<Index> next{0};
  host_for("shardops::disco::rows", workers_, [&](Index number, int /*thread*/) {
    Workspace own = workspace.part(number, worker_bytes(layout_));
    Worker worker(own, layout_);
    worker.operands = &operands;
    auto const work = [&](Index task) {
      if (task < own_tasks) return run_own_task(worker, task, progress);
      task -= own_tasks;
      make_band(worker, pass.slabs.begin + task / bands, bands_[task % bands]);
      progress.advance(pass.channels.size() * bands_[task % bands].size());
    };
    if (operands.makes_weight_gradient()) {
      // Fixed tasks give the same sums in every run.
      std::fill_n(worker.weight_totals, layout_.weight_totals, 0.0);
      for (Index task = number; task < tasks; task += workers_) work(task);
    } else {
      for (Index task = next++; task < tasks; task = next++) work(task);
    }
    simd::finish_streams();
  });
  if (operands.makes_weight_gradient()) add_weight_totals(workspace, operands.weight_totals);
}

template <class T>
void RingKernel<T>::add_weight_totals(Workspace workspace, Out<double, 2> totals) const {
  host_for("shardops::disco::weight_totals", side(totals, 0), [&](Index o, int /*thread*/) {
    for (Index number = 0; number < workers_; ++number) {
      Workspace own = workspace.part(number, worker_bytes(layout_));
      double const* const share = Worker(own, layout_).weight_totals + o * side(totals, 1);
      for (Index i = 0; i < side(totals, 1); ++i) totals(o, i) += share[i];
    }
  });
}

template <class T>
void RingKernel<T>::make_band(Worker& worker, Index slab, Range band) const {
  auto const make_rows = [&](Range inputs, Range channels) {
    if (slab != worker.slab || inputs != worker.inputs || channels != worker.channels) {
      worker.slab = slab;
      worker.inputs = inputs;
      worker.channels = channels;
      std::fill_n(worker.slot_rows, layout_.slots, -1);
      preload(worker, band);
    }
    for (Index row = band.begin; row < band.end && !is_interrupted(); ++row) {
      for (Index const h : programs_[row].rows) {
        if (std::exchange(worker.slot_rows[h % layout_.slots], h) != h) fill_slot(worker, h);
      }
      make_row(worker, row);
      heartbeat();
    }
  };
  for_each_piece(worker.operands->pass.channels, layout_.channels_per_store, [&](Range inputs) {
    for_each_piece(layout_.mixed() ? Range{0, geometry_.group_outputs()} : inputs, layout_.channels,
                   [&](Range channels) { make_rows(inputs, channels); });
  });
}

template <class T>
void RingKernel<T>::load_lines(Worker const& worker, Index h, Index channel, R* lines) const {
  Index const plane = worker.operands->plane(worker.slab, channel);
  Index const step = geometry_.in_step();
  for (Run const& run : arcs_[h - reach_.rows.begin]) {
    T const* const from = &worker.operands->x(run, plane, 0);
    Index const first = layout_.pad * step - reach_.of(h) + run.to.offset;
    if (step == 1) {
      std::copy_n(from, run.count, lines + first);
      continue;
    }
    for (Index start = 0; start < lesser(step, run.count); ++start) {
      R* to = lines + (first + start) % step * layout_.line + (first + start) / step;
      for (Index i = start; i < run.count; i += step) *to++ = from[i];
    }
  }
}

template <class T>
void RingKernel<T>::load_circle(Operands<T> const& operands, Index h, Index plane, R* line) const {
  Index const width = geometry_.width, reach = reach_.of(h);
  // With a stride, a short arc ends before the circle does, and has only some of the last columns at its start.
  Index const missing = greater<Index>(geometry_.in_step() - 1 - reach, 0);
  std::fill_n(line + width - missing, missing, R{0});
  for (Run const& run : arcs_[h - reach_.rows.begin]) {
    Index const first = run.to.offset - reach;
    if (first >= width || (first < 0 && missing == 0)) continue;
    std::copy_n(&operands.x(run, plane, 0), run.count, line + floor_mod(first, width));
  }
}

template <class T>
void RingKernel<T>::execute(Index row, Index list, Matrix<R const> ring, Matrix<R> out) const {
  Range const steps = programs_[row].lists[list];
  for (Index c = 0; c < out.rows; ++c) {
    for (Step const* step = steps_.rows[row] + steps.begin; step < steps_.rows[row] + steps.end; ++step) {
      if (step->kind == Step::Kind::sum) {
        simd::sum_lines(step->sums, offsets_.rows[row] + step->first_offset, factors_.rows[row] + step->first_factor,
                        step->reads_sums ? out.row(c) : ring.row(c), out.row(c));
      } else {
        wrap_or_carry(*step, out.row(c));
      }
    }
  }
}

template <class T>
void RingKernel<T>::wrap_or_carry(Step const& step, R* out) const {
  int const columns = step.sums.columns;
  if (step.kind == Step::Kind::wrap) {
    for (int j = 0; j < step.sums.lines; ++j) {
      R* const line = out + step.sums.targets[j];
      std::copy_n(line, step.wrap, line + columns);
      std::copy_n(line + columns - step.wrap, step.wrap, line - step.wrap);
    }
    return;
  }
  R* const line = out + step.sums.targets[0];
  R* const total = line + layout_.to_totals;
  if (step.kind == Step::Kind::first_carry) std::fill_n(total, columns, R{0});
  for (int i = 0; i < columns; ++i) carry(total[i], line[i]);
  if (step.kind == Step::Kind::last_carry) std::copy_n(total, columns, line);
  heartbeat();
}

template <class T>
void RingKernel<T>::multiply(Matrix<R const> a, Matrix<R const> b, Matrix<R> c, bool accumulate) const {
  if (layout_.thin) return simd::thin_product(a, b, c, accumulate);
  if (simd::vector_bytes() == 32 && a.columns <= terms_per_product) {
    // On AVX2 a BLAS loses a tenth by packing factors that are already in the cache. No tile overruns a whole piece.
    constexpr Index piece = 192;
    for (Index first = 0; first < c.columns; first += piece) {
      Range const columns{first, lesser(first + piece, c.columns)};
      simd::thin_product(a, b.block({0, b.rows}, columns), c.block({0, c.rows}, columns), accumulate);
    }
    return;
  }
  for_each_piece({0, c.columns}, small_products_ ? panel_width<R> : c.columns, [&](Range columns) {
    for_each_piece({0, c.rows}, small_products_ ? 2 * panel_strip_rows : c.rows, [&](Range rows) {
      host_gemm<R>({a.block(rows), Factor::plain, b.block({0, b.rows}, columns), Factor::plain, c.block(rows, columns),
                    1, accumulate ? R{1} : R{0}});
    });
  });
}

template <class T>
void RingKernel<T>::store(Operands<T> const& operands, Index slab, Range inputs, Index row, Index o, R* lines,
                          Index step) const {
  Range const columns = problem_.patch.out_columns;
  Index const width = columns.size();
  R* const to = &operands.y(slab, o, row, 0);
  R const bias = operands.bias(slab % geometry_.groups, o);
  bool const first = inputs.begin == 0;
  bool const activates = problem_.options.activation != Activation::none && inputs.end == geometry_.group_channels();
  if (residuals_.size() > 0) {
    R* const lost = residuals_.data() + (to - &operands.y(operands.pass.slabs.begin, 0, 0, 0));
    for (Index i = 0, column = columns.begin; i < width; ++i, ++column) {
      if (first) to[i] = bias;
      lost[i] = (first ? 0 : lost[i]) + lines[column % step * layout_.out_line + column / step - columns.begin / step];
      carry(to[i], lost[i]);
    }
  } else if (step == 1 && first && streams_) {
    if (!activates) return simd::stream_line(lines, bias, width, to);
    for (Index i = 0; i < width; ++i) lines[i] += bias;
    simd::activate(problem_.options.activation, lines, width);
    return simd::stream_line(lines, R{0}, width, to);
  } else if (step == 1 && first) {
    for (Index i = 0; i < width; ++i) to[i] = bias + lines[i];
  } else if (step == 1) {
    for (Index i = 0; i < width; ++i) to[i] += lines[i];
  } else {
    for (Index start = 0; start < lesser(step, width); ++start) {
      Index const column = columns.begin + start;
      R const* from = lines + column % step * layout_.out_line + column / step - columns.begin / step;
      for (Index i = start; i < width; i += step) to[i] = (first ? bias : to[i]) + *from++;
    }
  }
  if (activates) simd::activate(problem_.options.activation, to, width);
}

template class RingKernel<float>;
template class RingKernel<double>;
template class RingKernel<bfloat16>;

}  // namespace shardops::disco
