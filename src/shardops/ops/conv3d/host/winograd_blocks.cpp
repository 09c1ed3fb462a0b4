#include "shardops/ops/conv3d/host/winograd_blocks.hpp"

#include <algorithm>
#include <cmath>

#include "shardops/exec/host.hpp"

namespace shardops::conv3d {
namespace {

/// One core's cycles for one block, roughly. Only the order of the results matters.
double block_cycles(WinogradLayout const& layout, WinogradBlocks const& blocks, HostMachine const& host,
                    double weights) {
  double const lanes = real(layout.lanes);
  double const rows = real(layout.rows());
  double const planes_in = real(layout.input_vectors * layout.input_frames());
  double const planes_out = real(layout.output_vectors * layout.output_frames());
  double const points = real(tile_points * layout.height * layout.width);
  double const plane_rows = real(layout.height * tile_side + 2);

  double const products = weights / lanes * (layout.output_vectors == 1 ? 0.65 : 0.55) * greater(rows + 1, 6.0);
  double const transforms = (planes_in + planes_out) * (points * 7 + real(layout.plane) * 8 + 600) +
                            (planes_in + planes_out) * lanes * (plane_rows * 12 + 60);
  double const tensors = host.transfer((planes_in + planes_out) * real(layout.plane) * lanes);

  auto const missed = [&](double bytes) { return clamped(bytes / host.cache_bytes - 0.6, 0.0, 1.0); };
  double const weight_bytes = weights * real(host.real_bytes);
  double const held = real(blocks.block_bytes + blocks.worker_bytes);
  double const spilled = blocks.shared ? 1 : missed(held + lesser(weight_bytes, host.cache_bytes / 2));
  double const far = clamped(held / (32 * host.cache_bytes), 0.0, 1.0);
  double const point_traffic = (spilled + far) * host.transfer(real(layout.block_size()));
  double const weight_traffic = missed(held + weight_bytes) * host.transfer(weights);
  double const crowded = missed(1.5 * real(blocks.worker_bytes)) * (products * 0.1 + transforms * 0.5);
  // Weights are fetched while the products run.
  return std::hypot(products, weight_traffic) + transforms + tensors + point_traffic + crowded;
}

/// A worker gets at least `spare_bytes`, to compute a block directly.
WinogradBlocks weigh(WinogradBlocks blocks, Geometry const& geometry, Extent const& extent, HostMachine const& host,
                     Index spare_bytes) {
  WinogradLayout const layout(geometry, blocks.tile_frames, blocks.extent, host.lanes);
  double const weights = real(tile_points * (blocks.tile_frames + 2)) * real(layout.input_vectors * host.lanes) *
                         real(layout.output_vectors * host.lanes);
  blocks.weights = weights * real(geometry.groups);
  blocks.block_bytes = round_up(layout.block_size() * host.real_bytes, 64);
  blocks.worker_bytes = round_up(layout.worker_size() * host.real_bytes, 64);
  double const each = block_cycles(layout, blocks, host, weights);
  blocks.worker_bytes = greater(blocks.worker_bytes, spare_bytes);

  double const count = real(Tiling(patch_of(extent), blocks.extent).count()) * real(geometry.groups);
  double const workers = real(host.workers);
  constexpr double meeting_cycles = 60000;
  blocks.cycles = blocks.shared ? count * (1.05 * each / workers + meeting_cycles) : std::ceil(count / workers) * each;
  return blocks;
}

/// A panel on the widest vectors.
constexpr Index most_outputs = 16 * simd::panel_vectors;

/// Transforms the middle axis of [outer][3][inner] by F(m, 3).
void transform_axis(Index m, Index outer, Index inner, double const* from, double* to) {
  for (Index point = 0; point < m + 2; ++point) {
    double const shares[] = {weight_share(m, point, 0), weight_share(m, point, 1), weight_share(m, point, 2)};
    for (Index i = 0; i < outer; ++i) {
      double const* const taps = from + i * 3 * inner;
      double* const out = to + (i * (m + 2) + point) * inner;
      for (Index j = 0; j < inner; ++j) {
        out[j] = shares[0] * taps[j] + shares[1] * taps[inner + j] + shares[2] * taps[2 * inner + j];
      }
    }
  }
}

}  // namespace

WinogradLayout::WinogradLayout(Geometry const& geometry, Index frames_in_tile, Extent const& extent, Index vector_lanes)
    : lanes(vector_lanes),
      input_vectors(ceil_div(geometry.inputs, lanes)),
      output_vectors(ceil_div(geometry.outputs, lanes)),
      tile_frames(frames_in_tile),
      depth(ceil_div(extent[1], tile_frames)),
      height(ceil_div(extent[2], tile_side)),
      width(ceil_div(extent[3], tile_side)),
      frame(height * width * lanes),
      input_point(odd_pitch(input_vectors * input_frames() * frame)),
      output_point(odd_pitch(output_vectors * output_frames() * frame)),
      plane(odd_pitch((height * tile_side + 2) * (width * tile_side + 2))) {}

Index WinogradLayout::worker_size() const {
  Index const for_frames = 2 * plane + tile_span * (width * tile_side + 2);
  Index const for_points = (tile_frames + 2) * (input_vectors + simd::panel_vectors) * rows();
  return greater(for_frames, for_points) * lanes;
}

WinogradBlocks sized(WinogradBlocks const& blocks, Problem const& problem) {
  return weigh(blocks, problem.geometry, problem.extent, HostMachine(problem),
               choose_direct_blocks(problem).worker_bytes);
}

WinogradBlocks choose_winograd_blocks(Problem const& problem) {
  Geometry const& geometry = problem.geometry;
  Extent const& extent = problem.extent;
  HostMachine const host(problem);
  Index const spare_bytes = choose_direct_blocks(problem).worker_bytes;
  WinogradBlocks best = weigh({}, geometry, extent, host, spare_bytes);
  auto const all_rows = even_sizes(extent[2], tile_side, {1, 2, 3, 4, 6, 8, 16});
  auto const all_columns = even_sizes(extent[3], tile_side, {2, 4, 8, 16, 32, 64});
  WinogradBlocks blocks;
  for (Index const tile_frames : {1, 2, 4}) {
    blocks.tile_frames = tile_frames;
    for (Index const frames : even_sizes(extent[1], tile_frames, {1, 2, 3, 4, 6, 8, 16})) {
      for (Index const rows : all_rows) {
        for (Index const columns : all_columns) {
          blocks.extent = {1, frames, rows, columns};
          for (bool const shared : {false, true}) {
            blocks.shared = shared;
            blocks = weigh(blocks, geometry, extent, host, spare_bytes);
            if (real(blocks.scratch_bytes(host.workers)) <= host.scratch_bytes && blocks.cycles < best.cycles)
              best = blocks;
          }
        }
      }
    }
  }
  return best;
}

template <class T>
void transform_weights(Geometry const& geometry, Index tile_frames, T const* weight, Real<T>* transformed) {
  using R = Real<T>;
  Index const lanes = lanes_of(element_of<T>());
  Index const inputs = round_up(geometry.inputs, lanes);
  Index const outputs = round_up(geometry.outputs, lanes);
  Index const span = tile_frames + 2;
  Index const point_size = span * inputs * outputs;
  Index const panel = simd::panel_vectors * lanes;
  Index const panels = ceil_div(outputs, panel);
  host_for("shardops::conv3d::transform_weights", geometry.groups * panels, [&](Index task, int /*worker*/) {
    Index const group = task / panels;
    Index const first = task % panels * panel;
    Index const width = lesser(panel, outputs - first);
    R* const to = transformed + group * tile_points * point_size + first * span * inputs;
    double narrow[3 * tile_points * most_outputs];
    double wide[tile_span * tile_points * most_outputs];
    for (Index c = 0; c < inputs; ++c) {
      std::fill_n(narrow, 27 * width, 0.0);
      for (Index o = 0; c < geometry.inputs && o < lesser(width, geometry.outputs - first); ++o) {
        T const* const filter = weight + ((group * geometry.outputs + first + o) * geometry.inputs + c) * 27;
        for (Index tap = 0; tap < 27; ++tap) narrow[tap * width + o] = static_cast<R>(filter[tap]);
      }
      transform_axis(tile_side, 9, width, narrow, wide);
      transform_axis(tile_side, 3, tile_span * width, wide, narrow);
      transform_axis(tile_frames, 1, tile_points * width, narrow, wide);
      for (Index i = 0; i < span * tile_points; ++i) {
        std::copy_n(wide + i * width, width,
                    to + i % tile_points * point_size + (i / tile_points * inputs + c) * width);
      }
      heartbeat();
    }
  });
}

template void transform_weights(Geometry const&, Index, float const*, float*);
template void transform_weights(Geometry const&, Index, double const*, double*);
template void transform_weights(Geometry const&, Index, bfloat16 const*, float*);

}  // namespace shardops::conv3d
