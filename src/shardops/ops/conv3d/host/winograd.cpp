#include "shardops/ops/conv3d/host/winograd.hpp"

#include <algorithm>
#include <atomic>

#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"

namespace shardops::conv3d {
namespace {

/// The three stages for one group of channels in the patch of `job`.
template <class T>
struct Stages {
  using R = Real<T>;

  Job<T> const& job;
  Index group;
  WinogradLayout layout;
  /// [point][vector of channels][frame][tile][lane]
  R* inputs;
  R* outputs;
  simd::CopyKernels<T> copy = simd::copy_kernels<T>();
  simd::WinogradKernels<R> kernels = simd::winograd_kernels<R>();

  Range channels(Index in_group, Index vector) const {
    return {group * in_group + vector * layout.lanes, group * in_group + lesser(in_group, (vector + 1) * layout.lanes)};
  }

  void transform_input(Index vector, Index frame, R* scratch) const {
    Index const lanes = layout.lanes;
    Index const rows = layout.height * tile_side + 2;
    Index const columns = layout.width * tile_side + 2;
    R* const planes = scratch;
    R* const samples = planes + layout.plane * lanes;
    R* const halfway = samples + layout.plane * lanes;

    auto const along = [&](int axis, Index skipped, Index count) {
      Range const side = job.patch.sides[axis];
      return Samples{job.geometry.axes[axis].sample(side.begin) + skipped, 1, count,
                     clamped<Index>(side.size() + 2 - skipped, 0, count)};
    };
    Range const present = channels(job.geometry.inputs, vector);
    read_samples(job, job.patch.batch.begin, present, {along(0, frame, 1), along(1, 0, rows), along(2, 0, columns)},
                 {planes, layout.plane, 0, columns});
    std::fill(planes + present.size() * layout.plane, samples, R{0});
    copy.interleave(planes, layout.plane, round_up(rows * columns, lanes), samples);

    Index const row = columns * lanes;
    R* const to = inputs + (vector * layout.input_frames() + frame) * layout.frame;
    for (Index i = 0; i < layout.height; ++i) {
      kernels.forward({tile_side,
                       {1, 1, columns},
                       {samples + i * tile_side * row, row, {0, 0, lanes}},
                       {halfway, row, {0, 0, lanes}}});
      kernels.forward(
          {tile_side,
           {1, tile_span, layout.width},
           {halfway, lanes, {0, row, tile_side * lanes}},
           {to + i * layout.width * lanes, layout.input_point, {0, tile_span * layout.input_point, lanes}}});
    }
  }

  /// The convolution along T at one point, for some panels of outputs. `next_point` is the one to fetch meanwhile.
  void multiply(Index point, Range panels, Index next_point, R const* weights, R* scratch) const {
    Index const lanes = layout.lanes;
    Index const m = layout.tile_frames;
    Index const span = m + 2;
    Index const tiles = layout.frame / lanes;
    Index const pitch = layout.rows() * lanes;
    Index const factor_size = layout.input_vectors * pitch;
    R* const factors = scratch;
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

  bool transform_output(Index vector, Index frame, R const* bias, R* scratch) const {
    Index const lanes = layout.lanes;
    Index const columns = layout.width * tile_side;
    R* const planes = scratch;
    R* const results = planes + layout.plane * lanes;
    R* const halfway = results + layout.plane * lanes;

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

    Patch patch = job.patch;
    patch.sides[0].begin += frame;
    patch.sides[0].end = patch.sides[0].begin + 1;
    return write_results<R>({planes, layout.plane, 0, columns}, channels(job.geometry.outputs, vector), patch, bias,
                            job.y);
  }
};

}  // namespace

template <class T>
HostWinograd<T>::HostWinograd(Geometry const& geometry, WinogradBlocks const& blocks, T const* weight)
    : blocks_(blocks), weights_(transform_weights(geometry, blocks.tile_frames, lanes_of(element_of<T>()), weight)) {}

template <class T>
// NOLINTNEXTLINE(readability-non-const-parameter): the crew writes to scratch
void HostWinograd<T>::run(Job<T> const& job, R const* bias, HostDirect<T> const& direct, char* scratch,
                          Progress& progress) const {
  Tiling const tiling(job.patch, blocks_.extent);
  Crew const over_blocks{!blocks_.shared, scratch, blocks_.block_bytes + blocks_.worker_bytes};
  over_blocks.run("shardops::conv3d::winograd", job.geometry.groups * tiling.count(), [&](Index task, char* memory) {
    Job<T> block = job;
    block.patch = tiling[task % tiling.count()];
    Index const group = task / tiling.count();
    Crew const crew{blocks_.shared, memory + blocks_.block_bytes, blocks_.worker_bytes};
    if (run_block(block, group, bias, reinterpret_cast<R*>(memory), crew)) {
      progress.advance(block.patch.size() * job.geometry.outputs);
    } else {
      direct.run(block, {group, group + 1}, bias, crew, progress);
    }
  });
}

template <class T>
bool HostWinograd<T>::run_block(Job<T> const& job, Index group, R const* bias, R* points, Crew const& crew) const {
  WinogradLayout const layout(job.geometry, blocks_.tile_frames, job.patch.extent(), lanes_of(element_of<T>()));
  Stages<T> const stages{job, group, layout, points, points + tile_points * layout.input_point};

  Index const frames_in = layout.input_frames();
  crew.run("shardops::conv3d::winograd_input", layout.input_vectors * frames_in, [&](Index task, char* scratch) {
    stages.transform_input(task / frames_in, task % frames_in, reinterpret_cast<R*>(scratch));
  });

  R const* const weights = weights_.data() + group * (weights_.size() / job.geometry.groups);
  Index const workers = crew.everyone ? host_workers() : 1;
  Index const panels = ceil_div(layout.output_vectors, simd::panel_vectors);
  Index const parts = lesser(panels, ceil_div(4 * workers, tile_points));
  crew.run("shardops::conv3d::winograd_products", tile_points * parts, [&](Index task, char* scratch) {
    stages.multiply(task / parts, even_part(panels, parts, task % parts), (task + workers) / parts, weights,
                    reinterpret_cast<R*>(scratch));
  });

  std::atomic<bool> finite{true};
  Index const frames_out = job.patch.sides[0].size();
  crew.run("shardops::conv3d::winograd_output", layout.output_vectors * frames_out, [&](Index task, char* scratch) {
    if (!stages.transform_output(task / frames_out, task % frames_out, bias, reinterpret_cast<R*>(scratch))) {
      finite = false;
    }
  });
  return finite;
}

template class HostWinograd<float>;
template class HostWinograd<double>;
template class HostWinograd<bfloat16>;

}  // namespace shardops::conv3d
