#include "shardops/ops/disco/host/stage.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "shardops/exec/gemm/host_gemm.hpp"
#include "shardops/exec/gemm/panels.hpp"
#include "shardops/ops/disco/host/tables.hpp"

namespace shardops::disco {
namespace {

/// One thread's memory, and the slab that it is working on. Output rows count from the rank's first.
template <class T>
class Worker {
  using R = Real<T>;

 public:
  Worker(HostTables<R>& tables, Index worker, Pass const& pass, Planes<T> const& planes, R* y)
      : tables_(tables),
        problem_(tables.job.problem),
        sizes_(tables.sizes),
        pass_(pass),
        planes_(planes),
        y_(y),
        slot_rows_(tables.slot_rows[worker]),
        ring_(tables.memory.data() + worker * sizes_.per_worker()),
        factor_(ring_ + sizes_.ring),
        sums_(factor_ + sizes_.factor),
        positions_(problem_.positions(tables.job.patch.out_columns)) {}

  void run(Index slab, Range band) {
    bool const weights_first = tables_.job.schedule.weights_first();
    Range const all = weights_first ? Range{0, problem_.group_outputs()} : pass_.channels;
    for_each_piece(all, sizes_.ring_channels, [&](Range channels) {
      if (slab != slab_ || channels != ring_channels_) {
        slab_ = slab;
        ring_channels_ = channels;
        std::fill(slot_rows_.begin(), slot_rows_.end(), -1);
        if (!weights_first) preload(band);
      }
      for (Index row = band.begin; row < band.end; ++row) {
        for (Index const h : tables_.programs[row].rows) {
          if (std::exchange(slot_rows_[h % sizes_.slots], h) == h) continue;
          weights_first ? mix_into_ring(h) : copy_into_ring(h);
        }
        weights_first ? filter_mixtures(row) : filter_and_mix(row);
        heartbeat();
      }
    });
  }

 private:
  R* slot(Index h) const { return ring_ + h % sizes_.slots * sizes_.slot_stride; }
  Index first_output() const { return slab_ % problem_.groups * problem_.group_outputs(); }

  /// Writes row h of a channel as in_step() lines, which take its columns in turn.
  void load_lines(Index h, Index channel, R* lines) const {
    Index const plane = (slab_ - pass_.slabs.begin) * pass_.channels.size() + channel - pass_.channels.begin;
    if (circular_) return load_circle(h, plane, lines);
    Index const step = problem_.in_step();
    for (Run const& run : tables_.arcs[h - tables_.reach.rows.begin]) {
      T const* const from = planes_.source(run, plane);
      Index const first = sizes_.pad * step - tables_.reach.of(h) + run.to.offset;
      if (step == 1) {
        std::copy_n(from, run.count, lines + first);
        continue;
      }
      for (Index start = 0; start < lesser(step, run.count); ++start) {
        R* to = lines + (first + start) % step * sizes_.line + (first + start) / step;
        for (Index i = start; i < run.count; i += step) *to++ = from[i];
      }
    }
  }

  void load_circle(Index h, Index plane, R* line) const {
    for (Run const& run : tables_.arcs[h - tables_.reach.rows.begin]) {
      Index const first = run.to.offset - tables_.reach.of(h);
      if (first >= 0 && first < problem_.width) std::copy_n(planes_.source(run, plane), run.count, line + first);
    }
    std::copy_n(line, lesser(simd::most_lanes, problem_.width), line + problem_.width);
  }

  void copy_into_ring(Index h) const {
    for (Index i = 0; i < ring_channels_.size(); ++i) {
      load_lines(h, ring_channels_.begin + i, slot(h) + i * sizes_.channel_stride);
    }
  }

  /// If all that the band reads fits the ring, copies it in the order of memory. A scattered psi would ask for the rows
  /// at random.
  void preload(Range band) {
    Range rows{problem_.height, 0};
    for (Index row = band.begin; row < band.end; ++row) {
      std::vector<int> const& read = tables_.programs[row].rows;
      if (!read.empty()) rows = {lesser<Index>(rows.begin, read.front()), greater<Index>(rows.end, read.back() + 1)};
    }
    if (rows.size() > sizes_.slots) return;
    for (Index i = 0; i < ring_channels_.size(); ++i) {
      for (Index h = rows.begin; h < rows.end; ++h) {
        load_lines(h, ring_channels_.begin + i, slot(h) + i * sizes_.channel_stride);
        slot_rows_[h % sizes_.slots] = h;
      }
    }
  }

  void mix_into_ring(Index h) const {
    Index const filters = problem_.filters;
    Index const stride = problem_.in_step() * sizes_.line;
    Index const reach = ceil_div(tables_.reach.of(h), problem_.in_step());
    Range const used{(sizes_.pad - reach) / 16 * 16, sizes_.pad + positions_.size() + reach};
    Matrix<R const> const weight(tables_.weight.data(), problem_.outputs * filters, problem_.group_channels());
    Range const mixtures{(first_output() + ring_channels_.begin) * filters,
                         (first_output() + ring_channels_.end) * filters};
    for_each_piece(pass_.channels, sizes_.mix_channels, [&](Range channels) {
      for (Index i = 0; i < channels.size(); ++i) load_lines(h, channels.begin + i, factor_ + i * stride);
      for (Index first = used.begin; first < stride; first += sizes_.line) {
        multiply(weight.block(mixtures, channels), {factor_ + first, channels.size(), used.size(), stride},
                 {slot(h) + first, mixtures.size(), used.size(), stride}, channels.begin > pass_.channels.begin);
      }
    });
  }

  void multiply(Matrix<R const> a, Matrix<R const> b, Matrix<R> c, bool accumulate) const {
    if (sizes_.thin) return simd::thin_product(a, b, c, accumulate);
    Index const most_columns = tables_.small_products ? panel_width<R> : c.columns;
    Index const most_rows = tables_.small_products ? 2 * panel_strip_rows : c.rows;
    for_each_piece({0, c.columns}, most_columns, [&](Range columns) {
      for_each_piece({0, c.rows}, most_rows, [&](Range rows) {
        host_gemm<R>({a.block(rows), Factor::plain, b.block({0, b.rows}, columns), Factor::plain,
                      c.block(rows, columns), 1, accumulate ? R{1} : R{0}});
      });
    });
  }

  /// Runs one of a row's lists of steps for some channels, each of which is a row of `ring` and of `out`.
  void execute(Index row, Index list, Matrix<R const> ring, Matrix<R> out) const {
    std::vector<Index> const& ends = tables_.programs[row].list_ends;
    Step const* const first = tables_.row_steps[row] + (list == 0 ? 0 : ends[list - 1]);
    Step const* const last = tables_.row_steps[row] + ends[list];
    auto const offsets = [&](Step const* step) { return tables_.row_offsets[row] + step->first_offset; };
    auto const factors = [&](Step const* step) { return tables_.row_factors[row] + step->first_factor; };
    if (circular_) {
      for (Step const* step = first; step < last; ++step)
        simd::sum_circles(step->sums, offsets(step), factors(step), ring, out);
      return;
    }
    for (Index c = 0; c < out.rows; ++c) {
      for (Step const* step = first; step < last; ++step) {
        if (step->wrap > 0) {
          wrap(*step, out.row(c));
        } else {
          simd::sum_lines(step->sums, offsets(step), factors(step), step->reads_sums ? out.row(c) : ring.row(c),
                          out.row(c));
        }
      }
    }
  }

  static void wrap(Step const& step, R* out) {
    for (int j = 0; j < step.sums.lines; ++j) {
      R* const line = out + step.sums.targets[j];
      std::copy_n(line, step.wrap, line + step.sums.columns);
      std::copy_n(line + step.sums.columns - step.wrap, step.wrap, line - step.wrap);
    }
  }

  void filter_and_mix(Index row) const {
    Index const filters = problem_.filters;
    Index const outputs = problem_.group_outputs();
    Index const line = sizes_.out_line;
    Matrix<R const> const weight(tables_.weight.data(), problem_.outputs, problem_.group_channels() * filters);
    for (Index phase = 0; phase < problem_.out_step(); ++phase) {
      for_each_piece(ring_channels_, sizes_.mix_channels, [&](Range channels) {
        execute(row, phase,
                {ring_ + (channels.begin - ring_channels_.begin) * sizes_.channel_stride, channels.size(),
                 positions_.size(), sizes_.channel_stride},
                {factor_, channels.size(), positions_.size(), filters * line});
        multiply(weight.block({first_output(), first_output() + outputs},
                              {channels.begin * filters, channels.end * filters}),
                 {factor_, channels.size() * filters, positions_.size(), line},
                 {sums_ + phase * line, outputs, positions_.size(), problem_.out_step() * line},
                 channels.begin > ring_channels_.begin);
      });
    }
    for (Index o = 0; o < outputs; ++o)
      store(row, o, sums_ + o * problem_.out_step() * line, ring_channels_.begin == 0);
  }

  void filter_mixtures(Index row) const {
    for (Index i = 0; i < ring_channels_.size(); ++i) {
      std::fill_n(sums_, problem_.out_step() * sizes_.out_line, R{0});
      execute(row, 0, {ring_ + i * sizes_.channel_stride, 1, positions_.size()}, {sums_, 1, positions_.size()});
      store(row, ring_channels_.begin + i, sums_, pass_.channels.begin == 0);
    }
  }

  /// Adds out_step() lines, interleaved, to a row of the slab's output o; the first to come, to the bias.
  void store(Index row, Index o, R const* lines, bool first) const {
    Patch const& patch = tables_.job.patch;
    Index const width = patch.out_columns.size();
    Index const step = problem_.out_step();
    R* const to = y_ + ((slab_ * problem_.group_outputs() + o) * patch.out_rows.size() + row) * width;
    R const bias = tables_.bias.data()[first_output() + o];
    if (step == 1 && first && tables_.streams) {
      simd::stream_line(lines, bias, width, to);
    } else if (step == 1 && first) {
      for (Index i = 0; i < width; ++i) to[i] = bias + lines[i];
    } else if (step == 1) {
      for (Index i = 0; i < width; ++i) to[i] += lines[i];
    }
    for (Index start = 0; step > 1 && start < lesser(step, width); ++start) {
      Index const column = patch.out_columns.begin + start;
      R const* from = lines + column % step * sizes_.out_line + column / step - positions_.begin;
      for (Index i = start; i < width; i += step) to[i] = (first ? bias : to[i]) + *from++;
    }
  }

  HostTables<R> const& tables_;
  Problem const& problem_;
  HostSizes const& sizes_;
  Pass const& pass_;
  Planes<T> const& planes_;
  R* y_;
  std::vector<Index>& slot_rows_;
  R* ring_;
  R* factor_;
  R* sums_;
  Range positions_;
  bool circular_ = tables_.job.circular();
  Index slab_ = -1;
  Range ring_channels_;
};

}  // namespace

template <class T>
HostStage<T>::HostStage(Ingredients<T> const& ingredients)
    : tables_(std::make_unique<HostTables<Real<T>>>(ingredients)) {}

template <class T>
HostStage<T>::~HostStage() = default;

template <class T>
void HostStage<T>::run(Pass const& pass, Planes<T> const& planes, Real<T>* y, Progress& progress) {
  auto const bands = static_cast<Index>(tables_->bands.size());
  std::atomic<Index> next{0};
  host_for("shardops::disco::rows", tables_->sizes.workers, [&](Index index, int /*thread*/) {
    Worker<T> worker(*tables_, index, pass, planes, y);
    for (Index task = next++; task < pass.slabs.size() * bands; task = next++) {
      Range const band = tables_->bands[task % bands];
      worker.run(pass.slabs.begin + task / bands, band);
      progress.advance(pass.channels.size() * band.size());
    }
    simd::finish_streams();
  });
}

template class HostStage<float>;
template class HostStage<double>;
template class HostStage<bfloat16>;

}  // namespace shardops::disco
