// The weight's gradient by Winograd, with the roles of filter and output swapped. Tiles of x and of y's gradient are
// transformed, their products at each point are summed over the tiles, and the sums are transformed to taps.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/common.hpp"
#include "shardops/ops/conv3d/host/copy_simd.hpp"
#include "shardops/ops/conv3d/host/direct_gradient.hpp"
#include "shardops/ops/conv3d/host/winograd_frames.hpp"
#include "shardops/ops/conv3d/host/winograd_simd.hpp"

namespace shardops::conv3d::weight_gradient {
namespace {

/// So many blocks' sums are added up in their own type before they go to the totals.
constexpr Index blocks_per_run = 128;

/// A tile's rounding errors follow its largest x times its largest gradient, even if those two never meet. Sums whose
/// true terms are too small beside that are made directly.
struct ErrorScale {
  double noise = 0;
  double signal = 0;

  bool is_drowned() const { return !(noise <= 256 * signal); }
};

/// The channels and the positions that are taken at a time.
struct GradientBlocks {
  explicit GradientBlocks(Problem const& problem) : host(problem), geometry(problem.geometry) {
    auto const frame_points = [&](Index m) { return ceil_div(problem.extent[1], m) * (m + 2); };
    for (Index const m : {2, 4}) tile_frames = frame_points(m) < frame_points(tile_frames) ? m : tile_frames;
    for (Index most = 256; most == 256 || (real(sum_bytes()) > host.scratch_bytes / 2 && most >= 16); most /= 2) {
      geometry.inputs = even_sizes(problem.geometry.inputs, host.lanes, {most / host.lanes})[0];
      geometry.outputs = even_sizes(problem.geometry.outputs, host.lanes, {most / host.lanes})[0];
    }
    // The tiles of a block are one sum in registers, and its factors at a point stay in the level-2 cache.
    Index const tiles = clamped<Index>(
        static_cast<Index>(host.cache_bytes) / (span() * (geometry.inputs + geometry.outputs) * host.real_bytes), 48,
        160);
    extent[1] = even_sizes(problem.extent[1], tile_frames, {6})[0];
    extent[3] = even_sizes(problem.extent[3], tile_side, {16})[0];
    Index const in_row = extent[1] / tile_frames * extent[3] / tile_side;
    extent[2] = even_sizes(problem.extent[2], tile_side, {greater<Index>(1, tiles / in_row)})[0];
    extent = shrink(extent, [&](Extent const& part) {
      return real(tile_points * (layout(part).input_point + layout(part).output_point) * host.real_bytes) <=
             host.scratch_bytes / 2;
    });
  }

  Index span() const { return tile_frames + 2; }
  Index sum_bytes() const { return tile_points * span() * geometry.inputs * geometry.outputs * host.real_bytes; }
  WinogradLayout layout(Extent const& part) const { return {geometry, tile_frames, part, host.lanes}; }

  Index worker_bytes() const {
    WinogradLayout const largest = layout(extent);
    Index const factors = span() * (geometry.inputs + geometry.outputs) * largest.rows() + 16;
    Index const taps = (9 + 27) * geometry.outputs * Index{sizeof(double)} + 64;
    return round_up(greater(greater(largest.worker_size(), factors) * host.real_bytes, taps), 64);
  }

  HostMachine host;
  /// With the channels of a block, in whole vectors.
  Geometry geometry;
  Index tile_frames = 1;
  Extent extent{1, 1, 1, 1};
};

template <class R>
struct GradientViews {
  GradientViews(GradientBlocks const& blocks, Workspace& workspace) {
    WinogradLayout const layout = blocks.layout(blocks.extent);
    sums = workspace.take<R>(tile_points, blocks.span(), blocks.geometry.inputs, blocks.geometry.outputs);
    inputs = workspace.take<R>(tile_points, layout.input_point).data();
    outputs = workspace.take<R>(tile_points, layout.output_point).data();
    input_magnitudes = workspace.take<R>(layout.input_vectors, layout.input_frames(), layout.plane).data();
    output_magnitudes = workspace.take<R>(layout.output_vectors, layout.output_frames(), layout.plane).data();
    scales = workspace.take<ErrorScale>(layout.depth * layout.height);
  }

  /// [point in H and W, point in T, input, output]
  Out<R, 4> sums;
  /// As in the forward pass.
  R* inputs;
  R* outputs;
  R* input_magnitudes;
  R* output_magnitudes;
  /// Of each row of tiles.
  Out<ErrorScale, 1> scales;
};

/// The stages for one block of positions.
template <class T>
struct GradientStages {
  using R = Real<T>;

  GradientViews<R> const& views;
  WinogradLayout layout;
  Operands<T> samples;
  Operands<T> gradient;
  WeightBlock weights;

  Index frames() const {
    return layout.input_vectors * layout.input_frames() + layout.output_vectors * layout.output_frames();
  }

  /// Those of x come first.
  void transform(Index frame, Workspace scratch) const {
    bool const is_gradient = frame >= layout.input_vectors * layout.input_frames();
    if (is_gradient) frame -= layout.input_vectors * layout.input_frames();
    Operands<T> const& source = is_gradient ? gradient : samples;
    Range const all = is_gradient ? weights.outputs : weights.inputs;
    Index const depth = is_gradient ? layout.output_frames() : layout.input_frames();
    Index const first = lesser(all.begin + frame / depth * layout.lanes, all.end);
    Index const before = weights.groups.begin * source.geometry.inputs;
    std::array<R, 16> gains{};
    gains.fill(1);
    transform_frame<T>(
        source, layout,
        {{before + first, before + lesser(first + layout.lanes, all.end)}, frame % depth, gains.data(), is_gradient},
        {(is_gradient ? views.outputs : views.inputs) + frame * layout.frame,
         (is_gradient ? views.output_magnitudes : views.input_magnitudes) + frame * layout.plane},
        scratch);
  }

  /// For one point in H and W, and some vectors of inputs.
  void accumulate(Index point, Range vectors, Workspace scratch) const {
    auto const kernels = simd::winograd_kernels<R>();
    Index const lanes = layout.lanes, m = layout.tile_frames, tiles = layout.frame / lanes;
    Index const pitch = layout.rows() * lanes;
    Index const left_size = vectors.size() * pitch, right_size = layout.output_vectors * pitch;
    R* const left = scratch.take<R>(m + 2, left_size).data();
    R* const right = scratch.take<R>(m + 2, right_size).data();
    Index const vector_size = layout.input_frames() * layout.frame;
    kernels.forward({m,
                     {vectors.size(), layout.depth, tiles},
                     {views.inputs + point * layout.input_point + vectors.begin * vector_size,
                      layout.frame,
                      {vector_size, m * layout.frame, lanes}},
                     {left, left_size, {pitch, layout.frame, lanes}}});
    kernels.spread({m,
                    {layout.output_vectors, layout.depth, tiles},
                    {views.outputs + point * layout.output_point,
                     layout.frame,
                     {layout.output_frames() * layout.frame, m * layout.frame, lanes}},
                    {right, right_size, {pitch, layout.frame, lanes}}});
    for (Index i = 0; i < m + 2; ++i) {
      kernels.accumulate({left + i * left_size, right + i * right_size, &views.sums(point, i, vectors.begin * lanes, 0),
                          layout.rows(), vectors.size(), layout.output_vectors});
    }
  }

  /// The signal is that of the middle tap.
  ErrorScale scale_of(Index row) const {
    Index const m = layout.tile_frames, width = layout.width * tile_side;
    Index const t = row / layout.height * m, h = row % layout.height * tile_side;
    // The largest over all vectors of channels, in a box of frames and rows, for each column.
    auto const largest = [&](bool of_input, Index frame, Index frames, Index first_row, Index rows) {
      std::array<R, 16 * tile_side + 2> most{};
      Index const pitch = width + (of_input ? 2 : 0), depth = of_input ? layout.input_frames() : layout.output_frames();
      for (Index vector = 0; vector < (of_input ? layout.input_vectors : layout.output_vectors); ++vector) {
        for (Index i = 0; i < frames * rows; ++i) {
          R const* const line = (of_input ? views.input_magnitudes : views.output_magnitudes) +
                                (vector * depth + frame + i / rows) * layout.plane + (first_row + i % rows) * pitch;
          for (Index w = 0; w < pitch; ++w) most[w] = greater(most[w], line[w]);
        }
      }
      return most;
    };
    ErrorScale scale;
    auto const x = largest(true, t, m + 2, h, tile_span), y = largest(false, t, m, h, tile_side);
    for (Index w = 0; w < width; w += tile_side) {
      double const product = static_cast<double>(*std::max_element(&x[w], &x[w] + tile_span)) *
                             *std::max_element(&y[w], &y[w] + tile_side);
      scale.noise += product * product * real(m * tile_side * tile_side);
    }
    for (Index i = 0; i < m * tile_side; ++i) {
      auto const middle = largest(true, t + 1 + i / tile_side, 1, h + 1 + i % tile_side, 1);
      auto const own = largest(false, t + i / tile_side, 1, h + i % tile_side, 1);
      for (Index w = 0; w < width; ++w) {
        double const product = static_cast<double>(middle[w + 1]) * own[w];
        scale.signal += product * product;
      }
    }
    return scale;
  }
};

template <class T>
class HostWinogradGradient final : public WeightKernel<T> {
  using R = Real<T>;

 public:
  static bool applies(Problem const& problem) {
    return problem.options.algorithm != Conv3dAlgorithm::direct && problem.geometry.suits_winograd();
  }

  /// By the cycles of either way, for one group.
  static bool pays(Problem const& problem) {
    GradientBlocks const blocks(problem);
    WinogradLayout const layout = blocks.layout(blocks.extent);
    Geometry const& whole = problem.geometry;
    double const count = real(Tiling(patch_of(problem.extent), blocks.extent).count());
    double const sums = real(blocks.sum_bytes() / blocks.host.real_bytes / layout.lanes);
    double const transforms = 20 * real(tile_points * (layout.input_point + layout.output_point) / layout.lanes);
    double const winograd = real(ceil_div(whole.inputs, blocks.geometry.inputs)) *
                            real(ceil_div(whole.outputs, blocks.geometry.outputs)) *
                            (count * (sums * (real(layout.rows()) + 12) + transforms + 20000) + 60 * sums);
    double const direct =
        1.3 * 27 * positions_in(problem.extent) * real(whole.inputs * whole.outputs) / real(layout.lanes);
    return problem.options.algorithm == Conv3dAlgorithm::winograd || winograd < direct;
  }

  static KernelMemory memory(Problem const& problem) {
    GradientBlocks const blocks(problem);
    return {0, greater(DirectSums(problem).workspace_bytes(), Workspace::bytes_for([&](Workspace& workspace) {
                         GradientViews<R> const views(blocks, workspace);
                         workspace.take<char>(host_workers(), blocks.worker_bytes());
                       }))};
  }

  HostWinogradGradient(Space const& /*space*/, Problem const& problem) : blocks_(problem), direct_(problem) {}

  std::string method() const override { return fmt::format("winograd F(3x3x3, {}x4x4) (simd)", blocks_.tile_frames); }

  void add(Space const& /*space*/, Factors<T> const& factors, Out<double, 2> totals,
           Workspace workspace) const override {
    Geometry const& whole = factors.samples.geometry;
    Index const blocks = Tiling(factors.samples.patch, blocks_.extent).count();
    for (Index group = 0; group < whole.groups; ++group) {
      for (Index output = 0; output < whole.outputs; output += blocks_.geometry.outputs) {
        for (Index input = 0; input < whole.inputs; input += blocks_.geometry.inputs) {
          WeightBlock const weights{{group, group + 1},
                                    {output, lesser(output + blocks_.geometry.outputs, whole.outputs)},
                                    {input, lesser(input + blocks_.geometry.inputs, whole.inputs)}};
          for (Index first = 0; first < blocks; first += blocks_per_run) {
            add_run(factors, weights, {first, lesser(first + blocks_per_run, blocks)}, totals, workspace);
          }
        }
      }
    }
  }

 private:
  void add_run(Factors<T> factors, WeightBlock const& weights, Range run, Out<double, 2> totals,
               Workspace const& workspace) const {
    Workspace rest = workspace;
    GradientViews<R> const views(blocks_, rest);
    Workers const workers{true, rest, blocks_.worker_bytes()};
    Tiling const patches(factors.samples.patch, blocks_.extent);
    auto const points = reshaped(views.sums, tile_points, static_cast<Index>(views.sums.size()) / tile_points);
    workers.run("shardops::conv3d::clear_points", tile_points,
                [&](Index point, Workspace /*scratch*/) { std::fill_n(&points(point, 0), side(points, 1), R{0}); });
    ErrorScale scale;
    for (Index i = run.begin; i < run.end; ++i) {
      factors.samples.patch = patches[i];
      add_block({views, blocks_.layout(patches[i].extent()), factors.samples, as_input(factors), weights}, workers,
                scale);
    }
    std::atomic<bool> is_sound{!scale.is_drowned()};
    workers.run("shardops::conv3d::test_points", tile_points, [&](Index point, Workspace /*scratch*/) {
      int others = 0;
      for (Index i = 0; i < side(points, 1); ++i) others |= points(point, i) * 0 == 0 ? 0 : 1;
      if (others != 0) is_sound = false;
    });
    if (is_sound) {
      Index const first_output = weights.groups.begin * factors.samples.geometry.outputs + weights.outputs.begin;
      return workers.run("shardops::conv3d::points_to_taps", weights.inputs.size(),
                         [&](Index input, Workspace scratch) {
                           add_taps(views.sums, input,
                                    {&totals(first_output, (weights.inputs.begin + input) * 27), weights.outputs.size(),
                                     27, side(totals, 1)},
                                    scratch);
                         });
    }
    for (Index i = run.begin; i < run.end; ++i) {
      factors.samples.patch = patches[i];
      direct_.add(factors, weights, totals, workspace);
    }
  }

  static void add_block(GradientStages<T> const& stages, Workers const& workers, ErrorScale& scale) {
    WinogradLayout const& layout = stages.layout;
    workers.run("shardops::conv3d::winograd_factors", stages.frames(),
                [&](Index frame, Workspace scratch) { stages.transform(frame, scratch); });
    Index const parts = lesser(layout.input_vectors, ceil_div(2 * workers.count(), tile_points));
    Index const products = tile_points * parts, rows = layout.depth * layout.height;
    workers.run("shardops::conv3d::winograd_sums", products + rows, [&](Index task, Workspace scratch) {
      if (task >= products) {
        stages.views.scales(task - products) = stages.scale_of(task - products);
      } else {
        stages.accumulate(task / parts, even_part(layout.input_vectors, parts, task % parts), scratch);
      }
    });
    for (Index row = 0; row < rows; ++row) {
      scale.noise += stages.views.scales(row).noise;
      scale.signal += stages.views.scales(row).signal;
    }
  }

  /// The transpose of the weights' transform, for one input. `totals` is [output, tap].
  void add_taps(Out<R, 4> sums, Index input, Matrix<double> totals, Workspace scratch) const {
    Index const count = totals.rows;
    auto const in_row = scratch.take<double>(9, count);
    auto const taps = scratch.take<double>(27, count);
    auto const add_scaled = [count](double share, auto const* from, double* to) {
      for (Index o = 0; share != 0 && o < count; ++o) to[o] += share * from[o];
    };
    std::fill_n(taps.data(), taps.size(), 0.0);
    for (Index h = 0; h < tile_span; ++h) {
      std::fill_n(in_row.data(), in_row.size(), 0.0);
      for (Index w = 0; w < tile_span; ++w) {
        for (Index t = 0; t < blocks_.span(); ++t) {
          for (Index k = 0; k < 9; ++k) {
            add_scaled(weight_share(blocks_.tile_frames, t, k / 3) * weight_share(tile_side, w, k % 3),
                       &sums(h * tile_span + w, t, input, 0), &in_row(k, 0));
          }
        }
      }
      for (Index k = 0; k < 27; ++k) {
        add_scaled(weight_share(tile_side, h, k / 3 % 3), &in_row(k / 9 * 3 + k % 3, 0), &taps(k, 0));
      }
    }
    for (Index o = 0; o < count; ++o) {
      for (Index k = 0; k < 27; ++k) totals(o, k) += taps(k, o);
    }
  }

  GradientBlocks blocks_;
  DirectSums direct_;
};

}  // namespace

Entry host_winograd() { return Entry::of<HostWinogradGradient>("host_winograd", Kernel::simd); }

}  // namespace shardops::conv3d::weight_gradient
