#include "shardops/ops/conv3d/host/direct.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/direct_simd.hpp"

namespace shardops::conv3d {
namespace {

template <class T>
simd::RowsAhead rows_of(Subtensor<T> const& block, Patch const& patch, Range channels) {
  if (patch.size() == 0 || channels.empty()) return {};
  Index const bytes = sizeof(T);
  bool const whole_rows = patch.sides[2].size() == block.stride(3);
  return {reinterpret_cast<char const*>(&block(channels.begin, position_in(patch))),
          {channels.size(), patch.sides[0].size(), whole_rows ? 1 : patch.sides[1].size()},
          {block.stride(1) * bytes, block.stride(2) * bytes, block.stride(3) * bytes},
          (whole_rows ? patch.sides[1].size() : 1) * patch.sides[2].size() * bytes};
}

/// What the outputs `patch` read of the rank's own x, in `channels`.
template <class T>
simd::RowsAhead rows_read(Operands<T> const& operands, Patch const& patch, Range channels) {
  Patch read = patch;
  for (int axis = 0; axis < 3; ++axis) {
    Axis const& along = operands.geometry.axes[axis];
    if (along.stride > along.kernel || along.dilation > patch.sides[axis].size()) return {};  // most is skipped
    read.sides[axis] = intersect(operands.geometry.needed(axis, patch.sides[axis]), operands.x.own.held(axis));
  }
  return rows_of(operands.x.own, read, channels);
}

/// One of `parts` parts of the frames.
simd::RowsAhead part_of(simd::RowsAhead rows, Index parts, Index part) {
  Range const frames = even_part(rows.counts[1], parts, part);
  if (!frames.empty()) rows.first += frames.begin * rows.strides[1];
  rows.counts[1] = frames.size();
  return rows;
}

/// `all` describes the first run of the block, and what to fetch during all of them.
template <class R>
void apply_to_runs(simd::Stencil<R> const& all, BlockLayout const& layout, Index rows, Index taps_in_row) {
  auto const kernel = simd::direct_kernel<R>();
  for (Index run = 0; run < layout.runs; ++run) {
    simd::Stencil<R> stencil = all;
    stencil.x += run * layout.frame;
    stencil.sums += run * layout.sums_frame;
    for (simd::RowsAhead& ahead : stencil.ahead) ahead = part_of(ahead, layout.runs, run);
    if (layout.by_rows) {
      kernel.apply_by_rows({stencil, rows, layout.w.length, layout.sums_row, taps_in_row});
    } else {
      kernel.apply(stencil);
    }
  }
}

}  // namespace

template <class T>
KernelMemory HostDirect<T>::memory(Problem const& problem) {
  return {real(problem.geometry.weights()) * sizeof(R),
          checked_product(choose_direct_blocks(problem).worker_bytes, host_workers())};
}

template <class T>
HostDirect<T>::HostDirect(Space const& /*space*/, Problem const& problem)
    : geometry_(problem.geometry),
      blocks_(choose_direct_blocks(problem)),
      weights_("shardops::conv3d::packed_weights", geometry_.weights()) {}

template <class T>
void HostDirect<T>::set_weights(Space const& /*space*/, In<T, 5> weight) {
  Geometry const& geometry = geometry_;
  Index const panel = simd::direct_kernel<R>().panel;
  Index const panels = ceil_div(geometry.outputs, panel);
  Index const terms = geometry.inputs * geometry.taps();
  Index const copied_terms = blocks_.inputs * geometry.taps();
  host_for("shardops::conv3d::pack_weights", geometry.groups * panels, [&](Index task, int /*worker*/) {
    Index const group_start = task / panels * geometry.outputs * terms;
    Index const first = task % panels * panel;
    Index const outputs = lesser(panel, geometry.outputs - first);
    for (Index term = 0, depth = 0; term < terms; term += depth) {
      depth = std::min({blocks_.depth, copied_terms - term % copied_terms, terms - term});
      T const* const from = weight.data() + group_start + first * terms + term;
      R* const to = weights_.data() + group_start + term * geometry.outputs + first * depth;
      for (Index k = 0; k < depth; ++k) {
        for (Index o = 0; o < outputs; ++o) to[k * outputs + o] = from[o * terms + k];
      }
    }
  });
}

template <class T>
void HostDirect<T>::run(Space const& /*space*/, Operands<T> const& operands, Workspace workspace,
                        Progress& progress) const {
  run_groups(operands, {0, operands.geometry.groups}, {true, workspace, blocks_.worker_bytes}, progress);
}

template <class T>
void HostDirect<T>::run_groups(Operands<T> const& operands, Range groups, Workers const& workers,
                               Progress& progress) const {
  Tiling const tiling(operands.patch, blocks_.extent);
  Index const parts = ceil_div(operands.geometry.outputs, blocks_.outputs);
  Index const count = groups.size() * tiling.count() * parts;
  Index const threads = workers.count();
  auto const task_at = [&](Index i) {
    Index const first = i % parts * blocks_.outputs;
    return Task{tiling[i / parts % tiling.count()],
                groups.begin + i / parts / tiling.count(),
                {first, lesser(first + blocks_.outputs, operands.geometry.outputs)}};
  };
  workers.run("shardops::conv3d::direct", count, [&](Index i, Workspace own) {
    Task const task = task_at(i);
    run_task(operands, task, task_at(lesser(i + threads, count - 1)), own);
    progress.advance(task.patch.size() * task.outputs.size());
  });
}

template <class T>
void HostDirect<T>::run_task(Operands<T> const& operands, Task const& task, Task const& likely_next,
                             Workspace workspace) const {
  auto const& [patch, group, outputs] = task;
  Geometry const& geometry = operands.geometry;
  Index const lanes = lanes_of(element_of<T>());
  BlockLayout const layout(geometry, blocks_.strips, patch.extent(), lanes);
  R* const sums = workspace.take<R>(outputs.size(), layout.sums_pitch).data();
  auto const totals = workspace.take<double>(blocks_.has_totals ? outputs.size() * layout.sums_pitch : 0);
  R* const samples = workspace.take<R>(blocks_.inputs, layout.channel_pitch).data();
  Index* const offsets = workspace.take<Index>(blocks_.inputs, geometry.taps()).data();
  layout.list_offsets(geometry, blocks_.inputs, offsets);
  // The last vector of a run reads past its channel. Leftovers there could be denormal, and so slow.
  for (R* channel = samples; channel < samples + blocks_.inputs * layout.channel_pitch;
       channel += layout.channel_pitch) {
    std::fill_n(channel + layout.channel_size, lanes, R{0});
  }

  Range const results{group * geometry.outputs + outputs.begin, group * geometry.outputs + outputs.end};
  auto const rows_from = [&](Task const& of, Index input) {
    Index const start = of.group * geometry.inputs;
    return rows_read(operands, of.patch, {start + input, start + lesser(input + blocks_.inputs, geometry.inputs)});
  };
  std::fill_n(totals.data(), totals.size(), 0.0);
  std::fill_n(sums, totals.size(), R{0});  // their padding is added to the totals too
  Index added = 0;
  for (Index input = 0; input < geometry.inputs; input += blocks_.inputs) {
    Index const first = group * geometry.inputs + input;
    Index const channels = lesser(blocks_.inputs, geometry.inputs - input);
    read_strips(operands, patch, {first, first + channels}, layout, samples);
    bool const last = input + channels == geometry.inputs;
    simd::RowsAhead x_ahead = last ? rows_from(likely_next, 0) : rows_from(task, input + channels);
    simd::RowsAhead y_ahead = last && fetches_y(geometry) ? rows_of(operands.y, patch, results) : simd::RowsAhead{};
    for (Index term = 0; term < channels * geometry.taps(); term += blocks_.depth) {
      Index const depth = lesser(blocks_.depth, channels * geometry.taps() - term);
      R const* const weights =
          weights_.data() + (first * geometry.taps() + term) * geometry.outputs + outputs.begin * depth;
      simd::Stencil<R> const stencil{samples,
                                     offsets + term,
                                     depth,
                                     weights,
                                     outputs.size(),
                                     sums,
                                     layout.sums_pitch,
                                     layout.vectors,
                                     added > 0,
                                     {std::exchange(x_ahead, {}), std::exchange(y_ahead, {})}};
      apply_to_runs(stencil, layout, patch.sides[1].size(), geometry.axes[2].kernel);
      if (++added == sums_per_total && blocks_.has_totals) {
        std::transform(sums, sums + totals.size(), totals.data(), totals.data(), std::plus<>());
        added = 0;
      }
      heartbeat();
    }
  }
  for (std::size_t i = 0; i < totals.size(); ++i) sums[i] = static_cast<R>(added > 0 ? totals(i) + sums[i] : totals(i));
  write_results<R>({sums, layout.sums_pitch, layout.sums_frame, layout.sums_row}, results, patch, operands.bias,
                   operands.activation, operands.y);
}

template class HostDirect<float>;
template class HostDirect<double>;
template class HostDirect<bfloat16>;

Entry host_direct() { return Entry::of<HostDirect>("host_direct", Kernel::simd); }

}  // namespace shardops::conv3d
