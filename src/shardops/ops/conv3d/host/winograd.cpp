#include "shardops/ops/conv3d/host/winograd.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"
#include "shardops/ops/conv3d/host/winograd_frames.hpp"
#include "shardops/ops/conv3d/winograd_gains.hpp"

namespace shardops::conv3d {
namespace {

/// The three stages for one group of channels in the patch of `operands`.
template <class T>
struct Stages {
  using R = Real<T>;

  Operands<T> const& operands;
  Index group;
  WinogradLayout layout;
  /// [point][vector of channels][frame][tile][lane]
  R* inputs;
  R* outputs;
  /// [vector of channels][frame][plane], and for each channel of x what weighs them.
  R* magnitudes;
  R const* gains;
  simd::CopyKernels<T> copy = simd::copy_kernels<T>();
  simd::WinogradKernels<R> kernels = simd::winograd_kernels<R>();

  Range channels(Index in_group, Index vector) const {
    return {group * in_group + vector * layout.lanes, group * in_group + lesser(in_group, (vector + 1) * layout.lanes)};
  }

  void transform_input(Index vector, Index frame, Workspace scratch) const {
    Range const present = channels(operands.geometry.inputs, vector);
    Index const number = vector * layout.input_frames() + frame;
    transform_frame<T>(operands, layout, {present, frame, gains + present.begin},
                       {inputs + number * layout.frame, magnitudes + number * layout.plane}, scratch);
  }

  /// The convolution along T at one point, for some panels of outputs. `next_point` is the one to fetch meanwhile.
  void multiply(Index point, Range panels, Index next_point, R const* weights, Workspace scratch) const {
    Index const lanes = layout.lanes;
    Index const m = layout.tile_frames;
    Index const span = m + 2;
    Index const tiles = layout.frame / lanes;
    Index const pitch = layout.rows() * lanes;
    Index const factor_size = layout.input_vectors * pitch;
    R* const factors = scratch.take<R>(span, layout.input_vectors + simd::panel_vectors, pitch).data();
    R* const products = factors + span * factor_size;
    kernels.forward({m,
                     {layout.input_vectors, layout.depth, tiles},
                     {inputs + point * layout.input_point,
                      layout.frame,
                      {layout.input_frames() * layout.frame, m * layout.frame, lanes}},
                     {factors, factor_size, {pitch, layout.frame, lanes}}});

    Index const vector_weights = layout.input_vectors * lanes * lanes;
    Index const vector_results = layout.output_frames() * layout.frame;
    Index const next_share = next_point < tile_points ? layout.input_point / (panels.size() * span) : 0;
    R const* next = inputs + lesser(next_point, tile_points) * layout.input_point;
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      Index const first = panel * simd::panel_vectors;
      Index const vectors = lesser(simd::panel_vectors, layout.output_vectors - first);
      R const* const panel_weights = weights + (point * layout.output_vectors + first) * span * vector_weights;
      R* const results = outputs + point * layout.output_point + first * vector_results;
      Index const result_share = vectors * vector_results / span;
      for (Index i = 0; i < span; ++i, next += next_share) {
        kernels.multiply(
            {factors + i * factor_size,
             panel_weights + i * vectors * vector_weights,
             products + i * vectors * pitch,
             layout.rows(),
             layout.input_vectors,
             vectors,
             {{next, next_share * Index{sizeof(R)}}, {results + i * result_share, result_share * Index{sizeof(R)}}}});
      }
      kernels.inverse({m,
                       {vectors, layout.depth, tiles},
                       {products, vectors * pitch, {pitch, layout.frame, lanes}},
                       {results, layout.frame, {vector_results, m * layout.frame, lanes}}});
      heartbeat();
    }
  }

  /// Leaves the magnitudes of all channels of a frame in those of the first vector.
  void merge_magnitudes(Index frame) const {
    R* const merged = magnitudes + frame * layout.plane;
    for (Index vector = 1; vector < layout.input_vectors; ++vector) {
      R const* const next = merged + vector * layout.input_frames() * layout.plane;
      std::transform(merged, merged + (layout.height * tile_side + 2) * (layout.width * tile_side + 2), next, merged,
                     greater<R>);
    }
  }

  /// Calls `redo` with each run of tiles that have a drowned output, in a row of tiles along W.
  void for_each_drowned_run(Index row, FunctionRef<void(Patch const&)> redo) const {
    Patch run = Tiling(operands.patch, {1, layout.tile_frames, tile_side, operands.patch.sides[2].size()})[row];
    Range const all = run.sides[2];
    if (!drowning_level(run)) return;
    run.sides[2].end = all.begin;
    for (Patch tile = run; tile.sides[2].end < all.end;) {
      tile.sides[2] = {tile.sides[2].end, lesser(tile.sides[2].end + tile_side, all.end)};
      if (has_drowned(tile)) {
        run.sides[2].end = tile.sides[2].end;
        continue;
      }
      if (!run.sides[2].empty()) redo(run);
      run.sides[2].begin = run.sides[2].end = tile.sides[2].end;
    }
    if (!run.sides[2].empty()) redo(run);
  }

  Index row_pitch() const { return layout.width * tile_side + 2; }

  /// Of the first sample that the output at `p` reads.
  R const* magnitude_at(Position const& p) const {
    Position const first = position_in(operands.patch);
    return magnitudes + (p.t - first.t) * layout.plane + (p.h - first.h) * row_pitch() + (p.w - first.w);
  }

  /// The largest magnitude that some outputs read, unless the middles of their stencils already show that it drowns
  /// none.
  std::optional<R> drowning_level(Patch const& part) const {
    auto const [batch, frames, rows, columns] = part.extent();
    R const* const first = magnitude_at(position_in(part));
    R const largest = copy.extremes(first, {frames + 2, rows + 2, columns + 2}, layout.plane, row_pitch()).second;
    R const least =
        copy.extremes(first + layout.plane + row_pitch() + 1, {frames, rows, columns}, layout.plane, row_pitch()).first;
    return least >= largest / most_dynamic_range ? std::nullopt : std::optional(largest);
  }

  bool has_drowned(Patch const& tile) const {
    std::optional<R> const largest = drowning_level(tile);
    Tiling const each(tile, {1, 1, 1, 1});
    for (Index i = 0; largest && i < each.count(); ++i) {
      R const* const first = magnitude_at(position_in(each[i]));
      if (is_drowned(*largest, [&](int t, int h, int w) { return first[t * layout.plane + h * row_pitch() + w]; }))
        return true;
    }
    return false;
  }

  bool transform_output(Index vector, Index frame, Workspace scratch) const {
    Index const lanes = layout.lanes;
    Index const columns = layout.width * tile_side;
    R* const planes = scratch.take<R>(lanes, layout.plane).data();
    R* const results = scratch.take<R>(layout.plane, lanes).data();
    R* const halfway = scratch.take<R>(tile_span, columns, lanes).data();

    Index const row = columns * lanes;
    R const* const from = outputs + (vector * layout.output_frames() + frame) * layout.frame;
    for (Index i = 0; i < layout.height; ++i) {
      kernels.inverse(
          {tile_side,
           {1, tile_span, layout.width},
           {from + i * layout.width * lanes, layout.output_point, {0, tile_span * layout.output_point, lanes}},
           {halfway, lanes, {0, row, tile_side * lanes}}});
      kernels.inverse({tile_side,
                       {1, 1, columns},
                       {halfway, row, {0, 0, lanes}},
                       {results + i * tile_side * row, row, {0, 0, lanes}}});
    }
    copy.separate(results, layout.height * tile_side * columns, planes, layout.plane);

    Patch patch = operands.patch;
    patch.sides[0].begin += frame;
    patch.sides[0].end = patch.sides[0].begin + 1;
    return write_results<R>({planes, layout.plane, 0, columns}, channels(operands.geometry.outputs, vector), patch,
                            operands.bias, operands.activation, operands.y);
  }
};

}  // namespace

template <class T>
bool HostWinograd<T>::pays(Problem const& problem) {
  WinogradBlocks const blocks = choose_winograd_blocks(problem);
  return blocks.cycles < choose_direct_blocks(problem).cycles &&
         blocks.scratch_bytes(host_workers()) <= problem.workspace_limit();
}

template <class T>
KernelMemory HostWinograd<T>::memory(Problem const& problem) {
  WinogradBlocks const blocks = choose_winograd_blocks(problem);
  return {HostDirect<T>::memory(problem).held_bytes +
              (blocks.weights + real(problem.geometry.groups * problem.geometry.inputs)) * sizeof(R),
          blocks.scratch_bytes(host_workers())};
}

template <class T>
HostWinograd<T>::HostWinograd(Space const& space, Problem const& problem, WinogradBlocks const& blocks)
    : geometry_(problem.geometry),
      blocks_(blocks),
      weights_("shardops::conv3d::winograd_weights", static_cast<Index>(lesser(blocks.weights, 0x1p62))),
      gains_("shardops::conv3d::gains", geometry_.groups * geometry_.inputs),
      direct_(space, problem) {}

template <class T>
std::string HostWinograd<T>::method() const {
  return fmt::format("winograd F({}x4x4, 3x3x3) (simd), {} blocks", blocks_.tile_frames,
                     blocks_.shared ? "shared" : "private");
}

template <class T>
void HostWinograd<T>::set_weights(Space const& space, In<T, 5> weight) {
  transform_weights(geometry_, blocks_.tile_frames, weight.data(), weights_.data());
  find_gains<T>(space, weight, view_of(gains_, geometry_.groups, geometry_.inputs));
  direct_.set_weights(space, weight);
}

template <class T>
void HostWinograd<T>::run(Space const& /*space*/, Operands<T> const& operands, Workspace workspace,
                          Progress& progress) const {
  Tiling const tiling(operands.patch, blocks_.extent);
  Workers const over_blocks{!blocks_.shared, workspace, blocks_.scratch_bytes(blocks_.shared ? host_workers() : 1)};
  over_blocks.run(
      "shardops::conv3d::winograd", operands.geometry.groups * tiling.count(), [&](Index task, Workspace memory) {
        Operands<T> block = operands;
        block.patch = tiling[task % tiling.count()];
        Workspace const points = memory.take_part(blocks_.block_bytes);
        run_block(block, task / tiling.count(), points, {blocks_.shared, memory, blocks_.worker_bytes}, progress);
      });
}

template <class T>
void HostWinograd<T>::run_block(Operands<T> const& operands, Index group, Workspace points, Workers const& workers,
                                Progress& progress) const {
  WinogradLayout const layout(operands.geometry, blocks_.tile_frames, operands.patch.extent(),
                              lanes_of(element_of<T>()));
  Stages<T> const stages{operands,
                         group,
                         layout,
                         points.take<R>(tile_points, layout.input_point).data(),
                         points.take<R>(tile_points, layout.output_point).data(),
                         points.take<R>(layout.input_vectors, layout.input_frames(), layout.plane).data(),
                         gains_.data()};

  Index const frames_in = layout.input_frames();
  workers.run("shardops::conv3d::winograd_input", layout.input_vectors * frames_in, [&](Index task, Workspace scratch) {
    stages.transform_input(task / frames_in, task % frames_in, scratch);
  });

  R const* const weights = weights_.data() + group * (weights_.size() / operands.geometry.groups);
  Index const threads = workers.count();
  Index const panels = ceil_div(layout.output_vectors, simd::panel_vectors);
  Index const parts = lesser(panels, ceil_div(4 * threads, tile_points));
  workers.run("shardops::conv3d::winograd_products", tile_points * parts, [&](Index task, Workspace scratch) {
    stages.multiply(task / parts, even_part(panels, parts, task % parts), (task + threads) / parts, weights, scratch);
  });

  std::atomic<bool> finite{true};
  Index const frames_out = operands.patch.sides[0].size();
  workers.run("shardops::conv3d::winograd_output", layout.output_vectors * frames_out,
              [&](Index task, Workspace scratch) {
                if (!stages.transform_output(task / frames_out, task % frames_out, scratch)) {
                  finite = false;
                }
              });
  if (!finite) return direct_.run_groups(operands, {group, group + 1}, workers, progress);

  workers.run("shardops::conv3d::winograd_magnitudes", layout.input_vectors > 1 ? frames_in : 0,
              [&](Index frame, Workspace /*scratch*/) { stages.merge_magnitudes(frame); });
  workers.run("shardops::conv3d::winograd_redo", layout.depth * layout.height, [&](Index row, Workspace scratch) {
    stages.for_each_drowned_run(row, [&](Patch const& run) {
      Operands<T> drowned = operands;
      drowned.patch = run;
      Progress uncounted(1);
      direct_.run_groups(drowned, {group, group + 1}, {false, scratch, blocks_.worker_bytes}, uncounted);
    });
  });
  progress.advance(operands.patch.size() * operands.geometry.outputs);
}

template class HostWinograd<float>;
template class HostWinograd<double>;
template class HostWinograd<bfloat16>;

Entry host_winograd() { return Entry::of<HostWinograd>("host_winograd", Kernel::simd); }

}  // namespace shardops::conv3d
