#include "shardops/ops/conv3d/host_direct.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shardops/exec/host.hpp"
#include "shardops/simd/conv3d_direct.hpp"

namespace shardops::conv3d {
namespace {

/// Terms of a sum that are taken at a time. Their inputs for one register tile fit the level-1 cache.
constexpr Index usual_depth = 160;

/// An axis of a block, copied so that consecutive outputs read consecutive values. Strip i has every stride-th sample
/// from tap i on. Taps whose samples fall on the same strip share it, each starting `shift` further along.
struct Strips {
  Strips(Axis const& axis, Index strips, Index outputs)
      : count(strips),
        shift(strips < axis.kernel ? strips * axis.dilation / axis.stride : 0),
        length(outputs + (axis.kernel - 1) / count * shift) {}

  Index count;
  Index shift;
  Index length;
};

/// As few as the stride allows, unless the taps are so far apart that one for each copies less.
Index fewest_strips(Axis const& axis, Index outputs) {
  Index const phases = lesser(axis.kernel, axis.stride / std::gcd(axis.stride, axis.dilation));
  auto const copied = [&](Index strips) {
    return static_cast<double>(strips) * static_cast<double>(Strips(axis, strips, outputs).length);
  };
  return copied(phases) < copied(axis.kernel) ? phases : axis.kernel;
}

/// Where a task keeps its samples, as [channel][strips of T, H, W][frame][row][column], and its sums. Those have the
/// same rows, so that one run of vectors covers a frame or more; what falls between two rows is dropped.
struct BlockLayout {
  BlockLayout(Geometry const& geometry, std::array<Index, 3> const& strips, Extent const& extent, Index lanes)
      : t(geometry.axes[0], strips[0], extent[1]),
        h(geometry.axes[1], strips[1], extent[2]),
        w(geometry.axes[2], strips[2], extent[3]),
        frame(h.length * w.length),
        strip(t.length * frame),
        channel_size(t.count * h.count * w.count * strip),
        channel_pitch(odd_pitch(channel_size + lanes)) {
    Index const in_frame = (extent[2] - 1) * w.length + extent[3];
    Index const in_all = (extent[1] - 1) * frame + in_frame;
    bool const joined = ceil_div(in_all, lanes) <= extent[1] * ceil_div(in_frame, lanes);
    runs = joined ? 1 : extent[1];
    vectors = ceil_div(joined ? in_all : in_frame, lanes);
    sums_frame = joined ? frame : vectors * lanes;
    sums_pitch = odd_pitch(runs * vectors * lanes);
  }

  /// For each of `channels` and each tap, where the first output's sample is.
  void list_offsets(Geometry const& geometry, Index channels, Index* offsets) const {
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

  Strips t;
  Strips h;
  Strips w;
  Index frame;
  Index strip;
  Index channel_size;
  Index channel_pitch;
  Index runs = 0;
  Index vectors = 0;
  Index sums_frame = 0;
  Index sums_pitch = 0;
};

template <class T>
void read_strips(Job<T> const& job, Patch const& patch, Range channels, BlockLayout const& layout, Real<T>* to) {
  auto const samples = [&](int axis, Strips const& strips, Index strip) {
    Axis const& along = job.geometry.axes[axis];
    Index const needed = patch.sides[axis].size() + (along.kernel - 1 - strip) / strips.count * strips.shift;
    return Samples{along.sample(patch.sides[axis].begin, strip), along.stride, strips.length, needed};
  };
  for (Index i = 0; i < layout.t.count; ++i) {
    for (Index j = 0; j < layout.h.count; ++j) {
      for (Index k = 0; k < layout.w.count; ++k, to += layout.strip) {
        read_samples(job, patch.batch.begin, channels,
                     {samples(0, layout.t, i), samples(1, layout.h, j), samples(2, layout.w, k)},
                     {to, layout.channel_pitch, layout.frame, layout.w.length});
      }
    }
  }
}

/// Fills in the scratch size and the estimate.
DirectBlocks weigh(DirectBlocks blocks, Geometry const& geometry, Extent const& extent, Host const& host) {
  BlockLayout const layout(geometry, blocks.strips, blocks.extent, host.lanes);
  Index const reals = blocks.inputs * layout.channel_pitch + blocks.outputs * layout.sums_pitch;
  blocks.worker_bytes = round_up(reals * host.real_bytes + blocks.inputs * geometry.taps() * Index{sizeof(Index)}, 64);

  double const inputs = real(geometry.inputs);
  double const outputs = real(lesser(blocks.outputs, geometry.outputs));
  double const terms = inputs * real(geometry.taps());
  double const tile_cycles = greater(0.55 * outputs, 1.2) * (layout.vectors < 3 ? 1.3 : 1);
  double const rows_read = real(layout.channel_size / layout.w.length);
  double const rows_written = real(blocks.extent[1] * blocks.extent[2]);
  double const task =
      real(layout.runs * layout.vectors) * terms * tile_cycles +
      inputs * (12 * rows_read + host.transfer(real(layout.channel_size)) + 150 * real(layout.t.length)) +
      outputs * rows_written * (12 + host.transfer(2 * real(blocks.extent[3]))) + host.transfer(terms * outputs) / 2 +
      2000;
  double const tasks = real(Tiling(patch_of(extent), blocks.extent).count()) * real(geometry.groups) *
                       real(ceil_div(geometry.outputs, blocks.outputs));
  double const workers = real(host.workers);
  blocks.cycles = task * (tasks < 8 * workers ? std::ceil(tasks / workers) : tasks / workers + 0.5);
  return blocks;
}

}  // namespace

DirectBlocks choose_direct_blocks(Geometry const& geometry, Extent const& extent, Host const& host) {
  Axis const* const axes = geometry.axes;
  DirectBlocks blocks;
  blocks.inputs = even_sizes(geometry.inputs, 1, {greater<Index>(1, usual_depth / geometry.taps())})[0];
  blocks.outputs = lesser<Index>(geometry.outputs, 8);
  blocks.strips = {axes[0].kernel, axes[1].kernel, axes[2].kernel};
  DirectBlocks best = weigh(blocks, geometry, extent, host);
  if (geometry.taps() > Index{1} << 24) return best;

  double const room = lesser(0.6 * host.cache_bytes, host.scratch_bytes / static_cast<double>(host.workers));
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

template <class T>
HostDirect<T>::HostDirect(Geometry const& geometry, DirectBlocks const& blocks, T const* weight)
    : blocks_(blocks), weights_("shardops::conv3d::packed_weights", geometry.weights()) {
  Index const panel = simd::direct_kernel<R>().panel;
  Index const panels = ceil_div(geometry.outputs, panel);
  Index const terms = geometry.inputs * geometry.taps();
  Index const most_depth = blocks.inputs * geometry.taps();
  host_for("shardops::conv3d::pack_weights", geometry.groups * panels, [&](Index task, int /*worker*/) {
    Index const group_start = task / panels * geometry.outputs * terms;
    Index const first = task % panels * panel;
    Index const outputs = lesser(panel, geometry.outputs - first);
    for (Index term = 0; term < terms; term += most_depth) {
      Index const depth = lesser(most_depth, terms - term);
      T const* const from = weight + group_start + first * terms + term;
      R* const to = weights_.data() + group_start + term * geometry.outputs + first * depth;
      for (Index k = 0; k < depth; ++k) {
        for (Index o = 0; o < outputs; ++o) to[k * outputs + o] = from[o * terms + k];
      }
    }
  });
}

template <class T>
void HostDirect<T>::run(Job<T> const& job, Range groups, R const* bias, Crew const& crew, Progress& progress) const {
  Tiling const tiling(job.patch, blocks_.extent);
  Index const parts = ceil_div(job.geometry.outputs, blocks_.outputs);
  crew.run("shardops::conv3d::direct", groups.size() * tiling.count() * parts, [&](Index task, char* scratch) {
    Patch const patch = tiling[task / parts % tiling.count()];
    Index const first = task % parts * blocks_.outputs;
    Range const outputs{first, lesser(first + blocks_.outputs, job.geometry.outputs)};
    run_block(job, patch, groups.begin + task / parts / tiling.count(), outputs, bias, scratch);
    progress.advance(patch.size() * outputs.size());
  });
}

template <class T>
void HostDirect<T>::run_block(Job<T> const& job, Patch const& patch, Index group, Range outputs, R const* bias,
                              char* scratch) const {
  Geometry const& geometry = job.geometry;
  Index const lanes = lanes_of(element_of<T>());
  BlockLayout const layout(geometry, blocks_.strips, patch.extent(), lanes);
  R* const sums = reinterpret_cast<R*>(scratch);
  R* const samples = sums + outputs.size() * layout.sums_pitch;
  auto* const offsets = reinterpret_cast<Index*>(samples + blocks_.inputs * layout.channel_pitch);
  layout.list_offsets(geometry, blocks_.inputs, offsets);
  // The last vector of a run reads past its channel. Leftovers there could be denormal, and so slow.
  for (R* channel = samples; channel < samples + blocks_.inputs * layout.channel_pitch;
       channel += layout.channel_pitch) {
    std::fill_n(channel + layout.channel_size, lanes, R{0});
  }

  auto const apply = simd::direct_kernel<R>().apply;
  for (Index input = 0; input < geometry.inputs; input += blocks_.inputs) {
    Index const first = group * geometry.inputs + input;
    Index const channels = lesser(blocks_.inputs, geometry.inputs - input);
    Index const depth = channels * geometry.taps();
    read_strips(job, patch, {first, first + channels}, layout, samples);
    R const* const weights = weights_.data() + first * geometry.taps() * geometry.outputs + outputs.begin * depth;
    for (Index run = 0; run < layout.runs; ++run) {
      apply({samples + run * layout.frame, offsets, depth, weights, outputs.size(), sums + run * layout.sums_frame,
             layout.sums_pitch, layout.vectors, input > 0});
    }
    heartbeat();
  }
  Index const group_start = group * geometry.outputs;
  write_results<R>({sums, layout.sums_pitch, layout.sums_frame, layout.w.length},
                   {group_start + outputs.begin, group_start + outputs.end}, patch, bias, job.y);
}

template class HostDirect<float>;
template class HostDirect<double>;
template class HostDirect<bfloat16>;

}  // namespace shardops::conv3d
