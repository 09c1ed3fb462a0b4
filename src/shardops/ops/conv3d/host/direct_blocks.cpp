#include "shardops/ops/conv3d/host/direct_blocks.hpp"

#include <cmath>
#include <numeric>

#include "shardops/ops/conv3d/host/direct_simd.hpp"

namespace shardops::conv3d {
namespace {

/// Terms of a sum that are taken at a time. Their inputs for one register tile fit the level-1 cache.
constexpr Index usual_depth = 160;

/// A RowStencil takes whole planes of taps.
bool suits_rows(Geometry const& geometry) {
  return geometry.outputs <= simd::most_row_stencil_outputs && geometry.axes[1].kernel == 3 &&
         3 * geometry.axes[2].kernel <= usual_depth;
}

/// Cycles for one term of all sums of a block.
double term_cycles(BlockLayout const& layout, Index rows, double outputs, bool aligned) {
  if (layout.by_rows) return real(layout.runs * layout.vectors * (rows + 1 + rows % 4)) * greater(0.55 * outputs, 1.0);
  // What is left after the tiles of three vectors is slower.
  double const vectors = real(layout.vectors) + (layout.vectors % 3 == 0 ? 0 : layout.vectors % 3 == 1 ? 0.7 : 0.35);
  // A vector that straddles two cache lines is loaded twice, and crowds the level-1 cache.
  return real(layout.runs) * vectors * greater((aligned ? 0.5 : 0.55) * outputs, 2.0);
}

/// Fills in the scratch size and the estimate.
DirectBlocks weigh(DirectBlocks blocks, Geometry const& geometry, Extent const& extent, HostMachine const& host) {
  BlockLayout const layout(geometry, blocks.strips, blocks.extent, host.lanes);
  Index const reals = blocks.inputs * layout.channel_pitch + blocks.outputs * layout.sums_pitch;
  Index const total_bytes = blocks.has_totals ? blocks.outputs * layout.sums_pitch * Index{sizeof(double)} : 0;
  blocks.worker_bytes =
      total_bytes + round_up(reals * host.real_bytes + blocks.inputs * geometry.taps() * Index{sizeof(Index)}, 64);

  double const inputs = real(geometry.inputs);
  double const outputs = real(lesser(blocks.outputs, geometry.outputs));
  double const terms = inputs * real(geometry.taps());

  double const rows_copied = real(layout.channel_size / layout.w.length);
  double const rows_written = real(blocks.extent[1] * blocks.extent[2]);
  bool const aligned = layout.w.count == geometry.axes[2].kernel && layout.w.length % host.lanes == 0;
  double const task =
      terms * term_cycles(layout, blocks.extent[2], outputs, aligned) +
      inputs * (12 * rows_copied + host.transfer(real(layout.channel_size)) + 150 * real(layout.t.length)) +
      outputs * rows_written * (12 + host.transfer(2 * real(blocks.extent[3]))) + host.transfer(terms * outputs) / 2 +
      2000;
  double const tasks = real(Tiling(patch_of(extent), blocks.extent).count()) * real(geometry.groups) *
                       real(ceil_div(geometry.outputs, blocks.outputs));
  double const workers = real(host.workers);
  blocks.cycles = task * (tasks < 8 * workers ? std::ceil(tasks / workers) : tasks / workers + 0.5);
  return blocks;
}

}  // namespace

Index fewest_strips(Axis const& axis, Index outputs) {
  Index const phases = lesser(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation));
  auto const copied = [&](Index strips) {
    return static_cast<double>(strips) * static_cast<double>(Strips(axis, strips, outputs).length);
  };
  return copied(phases) < copied(axis.kernel) ? phases : axis.kernel;
}

DirectBlocks choose_direct_blocks(Problem const& problem) {
  Geometry const& geometry = problem.geometry;
  Extent const& extent = problem.extent;
  HostMachine const host(problem);
  Axis const* const axes = geometry.axes;
  DirectBlocks blocks;
  blocks.inputs = even_sizes(geometry.inputs, 1, {greater<Index>(1, usual_depth / geometry.taps())})[0];
  Index const terms = blocks.inputs * geometry.taps();
  Index const unit = suits_rows(geometry) ? 3 * axes[2].kernel : 1;
  blocks.depth = even_sizes(terms, unit, {usual_depth / unit})[0];
  blocks.has_totals = ceil_div(geometry.inputs, blocks.inputs) * ceil_div(terms, blocks.depth) > sums_per_total;
  blocks.outputs = lesser<Index>(geometry.outputs, 8);
  blocks.strips = {axes[0].kernel, axes[1].kernel, axes[2].kernel};
  DirectBlocks best = weigh(blocks, geometry, extent, host);
  if (geometry.taps() > Index{1} << 24) return best;

  double const room = lesser((fetches_y(geometry) ? 0.25 : 0.6) * host.cache_bytes,
                             host.scratch_bytes / static_cast<double>(host.workers));
  auto const all_outputs = even_sizes(geometry.outputs, 8, {1, 4, 16, 32, 64});
  auto const all_frames = even_sizes(extent[1], 1, {1, 2, 4, 8, 32, 256});
  auto const all_rows = even_sizes(extent[2], 1, {1, 2, 4, 6, 8, 12, 16, 32, 64, 256});
  for (Index const columns : even_sizes(extent[3], 1, {16, 64, 256, 2048})) {
    for (Index const rows : all_rows) {
      for (Index const frames : all_frames) {
        blocks.extent = {1, frames, rows, columns};
        for (Index const strips : {fewest_strips(axes[2], columns), axes[2].kernel}) {
          blocks.strips = {fewest_strips(axes[0], frames), fewest_strips(axes[1], rows), strips};
          for (Index const outputs : all_outputs) {
            blocks.outputs = lesser(outputs, geometry.outputs);
            blocks = weigh(blocks, geometry, extent, host);
            if (static_cast<double>(blocks.worker_bytes) > room) break;
            if (blocks.cycles < best.cycles) best = blocks;
          }
        }
      }
    }
  }
  return best;
}

bool fetches_y(Geometry const& geometry) { return geometry.inputs * geometry.taps() <= 2 * usual_depth; }

BlockLayout::BlockLayout(Geometry const& geometry, std::array<Index, 3> const& strips, Extent const& extent,
                         Index lanes)
    : t(geometry.axes[0], strips[0], extent[1]),
      h(geometry.axes[1], strips[1], extent[2]),
      w(geometry.axes[2], strips[2], extent[3]),
      frame(h.length * w.length),
      strip(t.length * frame),
      channel_size(t.count * h.count * w.count * strip),
      channel_pitch(odd_pitch(channel_size + lanes)),
      by_rows(suits_rows(geometry) && h.count == 1 && h.shift == 1),
      sums_row(w.length) {
  if (by_rows) {
    runs = extent[1];
    vectors = ceil_div(extent[3], lanes);
    sums_row = vectors * lanes;
    sums_frame = extent[2] * sums_row;
    sums_pitch = odd_pitch(runs * sums_frame);
    return;
  }
  Index const in_frame = (extent[2] - 1) * w.length + extent[3];
  Index const in_all = (extent[1] - 1) * frame + in_frame;
  bool const joined = ceil_div(in_all, lanes) <= extent[1] * ceil_div(in_frame, lanes);
  runs = joined ? 1 : extent[1];
  vectors = ceil_div(joined ? in_all : in_frame, lanes);
  sums_frame = joined ? frame : vectors * lanes;
  sums_pitch = odd_pitch(runs * vectors * lanes);
}

void BlockLayout::list_offsets(Geometry const& geometry, Index channels, Index* offsets) const {
  Index* next = offsets;
  for (Index i = 0; i < geometry.axes[0].kernel; ++i) {
    for (Index j = 0; j < geometry.axes[1].kernel; ++j) {
      Index const row = (i % t.count * h.count + j % h.count) * w.count * strip + i / t.count * t.shift * frame +
                        j / h.count * h.shift * w.length;
      for (Index k = 0; k < geometry.axes[2].kernel; ++k) *next++ = row + k % w.count * strip + k / w.count * w.shift;
    }
  }
  Index const taps = geometry.taps();
  for (Index i = taps; i < channels * taps; ++i) offsets[i] = offsets[i - taps] + channel_pitch;
}

}  // namespace shardops::conv3d
