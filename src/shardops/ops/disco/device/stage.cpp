#include "shardops/ops/disco/device/stage.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/disco/device/copies.hpp"
#include "shardops/ops/disco/device/correlate.hpp"
#include "shardops/ops/disco/device/taps.hpp"

namespace shardops::disco {
namespace {

std::vector<Run> window_runs(std::vector<std::vector<Run>> const& arcs, std::vector<Index> const& starts) {
  std::vector<Run> runs;
  for (std::size_t row = 0; row < arcs.size(); ++row) {
    for (Run run : arcs[row]) {
      run.to = {0, starts.back(), starts[row] + run.to.offset};
      runs.push_back(run);
    }
  }
  return runs;
}

/// One product for each of `slabs`, in as few batches as the groups allow. `product` is that of the first slab but
/// with the weights of group 0, and `strides` lead to the next group's weights and to the next slab's b and c.
template <class T>
void gemm_slabs(Space const& space, Range slabs, Index groups, Product<T, Real<T>> const& product,
                Batch const& strides) {
  auto const launch = [&](Index slab, Index count, Index step) {
    auto first = product;
    first.a.data += slab % groups * strides.a_stride;
    first.b.data += (slab - slabs.begin) * strides.b_stride;
    first.c.data += (slab - slabs.begin) * strides.c_stride;
    gemm<T>(space, first,
            {count, step == groups ? 0 : strides.a_stride, step * strides.b_stride, step * strides.c_stride});
  };
  if (groups * groups <= slabs.size()) {
    for (Index slab = slabs.begin; slab < slabs.begin + groups; ++slab) {
      launch(slab, ceil_div(slabs.end - slab, groups), groups);
    }
    return;
  }
  for (Index slab = slabs.begin; slab < slabs.end; slab = round_up(slab + 1, groups)) {
    launch(slab, lesser(round_up(slab + 1, groups), slabs.end) - slab, 1);
  }
}

}  // namespace

template <class T>
TeamStage<T>::TeamStage(Ingredients<T> const& ingredients)
    : job_(ingredients.job),
      sizes_(job_),
      block_filters_(team_block_filters(job_, ingredients.psi.cover)),
      weight_(to_device("shardops::disco::weight", ingredients.weight)),
      bias_(to_device("shardops::disco::bias", ingredients.bias)),
      runs_(to_device("shardops::disco::arcs",
                      window_runs(ingredients.arcs, window_starts(job_, ingredients.psi.reach)))),
      window_("shardops::disco::window", job_.schedule.pass.planes() * sizes_.window),
      filtered_("shardops::disco::filtered", job_.schedule.weights_first() ? 0 : sizes_.middle),
      mixtures_("shardops::disco::mixtures", job_.schedule.weights_first() ? sizes_.middle : 0) {
  TeamTaps<R> const taps = team_taps<R>(job_, ingredients.psi, block_filters_);
  starts_ = to_device("shardops::disco::lists", taps.starts);
  offsets_ = to_device("shardops::disco::offsets", taps.offsets);
  factors_ = to_device("shardops::disco::psi", taps.factors);
}

template <class T>
template <class From, class To>
auto TeamStage<T>::correlation(Range rows, From const* from, Index planes, To* to) const {
  Problem const& problem = job_.problem;
  bool const weights_first = job_.schedule.weights_first();
  Correlation<From, To> result{};
  result.starts = starts_.data();
  result.offsets = offsets_.data();
  result.factors = factors_.data();
  result.filters = weights_first ? 1 : problem.filters;
  result.blocks = ceil_div(result.filters, block_filters_);
  result.in_step = problem.in_step();
  result.out_step = problem.out_step();
  result.positions = problem.positions(job_.patch.out_columns);
  result.out_columns = job_.patch.out_columns;
  result.rows = rows;
  result.from = from;
  result.planes = planes;
  result.from_stride = sizes_.window * (weights_first ? problem.filters : 1);
  result.to = to;
  result.accumulate = weights_first;
  return result;
}

template <class T>
void TeamStage<T>::filter_then_mix(Space const& space, Pass const& pass, Range rows, R* y) const {
  auto const filtering = correlation<T, T>(rows, window_.data(), pass.planes(), filtered_.data());
  if (block_filters_ == 1) correlate<1>(space, filtering);
  if (block_filters_ == 4) correlate<4>(space, filtering);
  if (block_filters_ == 9) correlate<9>(space, filtering);

  Problem const& problem = job_.problem;
  Index const outputs = problem.group_outputs();
  Index const width = job_.patch.out_columns.size();
  Index const plane = job_.patch.out_rows.size() * width;
  Index const all_terms = problem.group_channels() * problem.filters;
  Matrix<T const> const weight(weight_.data() + pass.channels.begin * problem.filters, outputs,
                               pass.channels.size() * problem.filters, all_terms);
  Matrix<T const> const filtered(filtered_.data(), weight.columns, rows.size() * width);
  Matrix<R> const result(y + pass.slabs.begin * outputs * plane + rows.begin * width, outputs, filtered.columns, plane);
  gemm_slabs<T>(space, pass.slabs, problem.groups, {weight, Factor::plain, filtered, Factor::plain, result, 1, 1},
                {0, outputs * all_terms, filtered.rows * filtered.columns, outputs * plane});
}

template <class T>
void TeamStage<T>::mix_then_filter(Space const& space, Pass const& pass, Pass const& outputs, R* y) const {
  Problem const& problem = job_.problem;
  Index const channels = problem.group_channels();
  Index const slab_points = pass.channels.size() * sizes_.window;
  Matrix<T const> const weight(
      weight_.data() + outputs.channels.begin * problem.filters * channels + pass.channels.begin,
      outputs.channels.size() * problem.filters, pass.channels.size(), channels);
  Matrix<T const> const window(window_.data() + (outputs.slabs.begin - pass.slabs.begin) * slab_points, weight.columns,
                               sizes_.window);
  Matrix<R> const mixtures(mixtures_.data(), weight.rows, sizes_.window);
  gemm_slabs<T>(space, outputs.slabs, problem.groups, {weight, Factor::plain, window, Factor::plain, mixtures},
                {0, problem.group_outputs() * problem.filters * channels, slab_points, mixtures.rows * sizes_.window});

  Range const rows{0, job_.patch.out_rows.size()};
  R* const first = y + outputs.first_plane(problem.group_outputs()) * rows.size() * job_.patch.out_columns.size();
  correlate<1>(space, correlation<R, R>(rows, mixtures_.data(), outputs.planes(), first));
}

template <class T>
void TeamStage<T>::run(Space const& space, Pass const& pass, Planes<T> const& planes, R* y, Progress& progress) const {
  Index const outputs = job_.problem.group_outputs();
  Index const rows = job_.patch.out_rows.size();
  if (pass.channels.begin == 0) {
    fill_bias(space, bias_.data(), job_.problem.outputs, {pass.slabs.begin * outputs, pass.slabs.end * outputs},
              rows * job_.patch.out_columns.size(), y);
  }
  if (sizes_.window == 0) return progress.advance(pass.planes() * rows);
  copy_runs(space, runs_.data(), runs_.size(), planes, window_.data());
  if (!job_.schedule.weights_first()) {
    return for_each_piece({0, rows}, sizes_.band_rows, [&](Range band) {
      filter_then_mix(space, pass, band, y);
      progress.advance(pass.planes() * band.size());
    });
  }
  for_each_pass(pass.slabs, outputs, sizes_.mixed, [&](Pass const& some) {
    mix_then_filter(space, pass, some, y);
    progress.advance(some.planes() * pass.channels.size() * rows / outputs);
  });
}

template class TeamStage<float>;
template class TeamStage<double>;
template class TeamStage<bfloat16>;

}  // namespace shardops::disco
