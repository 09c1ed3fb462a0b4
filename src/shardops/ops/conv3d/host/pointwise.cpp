#include <algorithm>

#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/direct.hpp"
#include "shardops/ops/conv3d/host/in_place_simd.hpp"

namespace shardops::conv3d {
namespace {

/// For 1 x 1 x 1 filters. A tile of x stays in the level-1 cache, and the sums go from the registers to y.
template <class T>
class HostPointwise final : public Conv3dKernel<T> {
  using R = Real<T>;

 public:
  /// A sum over the inputs is a plain one.
  static bool applies(Problem const& problem) {
    return HostDirect<T>::applies(problem) && problem.geometry.is_pointwise() && problem.geometry.inputs < 900;
  }
  /// Every tile reads all the weights.
  static bool pays(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    return geometry.outputs >= 5 && group_weights(geometry) * Index{sizeof(R)} <= level2_cache_bytes() / 2;
  }
  static KernelMemory memory(Problem const& problem) {
    return {HostDirect<T>::memory(problem).held_bytes +
                real(problem.geometry.groups) * real(group_weights(problem.geometry)) * sizeof(R),
            host_workers() * worker_bytes(problem)};
  }

  HostPointwise(Space const& space, Problem const& problem)
      : geometry_(problem.geometry),
        worker_bytes_(worker_bytes(problem)),
        weights_("shardops::conv3d::pointwise_weights", checked_product(geometry_.groups, group_weights(geometry_))),
        direct_(space, problem) {}

  std::string method() const override { return "direct, in place (simd)"; }

  void set_weights(Space const& space, In<T, 5> weight) override {
    direct_.set_weights(space, weight);
    std::fill_n(weights_.data(), weights_.size(), R{0});
    for (Index output = 0; output < side(weight, 0); ++output) {
      Index const o = output % geometry_.outputs, lane = o % simd::pointwise_panel;
      R* const to = weights_.data() + output / geometry_.outputs * group_weights(geometry_) +
                    (o - lane) * geometry_.inputs + lane;
      for (Index c = 0; c < geometry_.inputs; ++c) to[c * simd::pointwise_panel] = weight(output, c, 0, 0, 0);
    }
  }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    Subtensor<T const> const& x = operands.x.own;
    Patch const& patch = operands.patch;
    auto const [batch, frames, rows, columns] = patch.extent();
    auto const adjoins = [&](int axis, Index size) {
      return x.stride(axis) == size && operands.y.stride(axis) == size;
    };
    Extent line{1, 1, 1, columns};
    if (adjoins(3, columns)) line[2] = rows;
    if (line[2] == rows && adjoins(2, rows * columns)) line[1] = frames;
    Index const length = line[1] * line[2] * columns;
    if (!operands.geometry.is_pointwise() || length < kernels_.tile || patch.size() == 0 ||
        !x.holds(position_in(patch)) || !x.holds(position_in(patch, 0, frames - 1, rows - 1, columns - 1)))
      return direct_.run(space, operands, workspace, progress);

    // A task waits for its first strip, but an activation wants the results while they are in the cache.
    Index const most = lesser(Index{operands.activation == Activation::none ? 32 : 8},
                              ceil_div(length, 8 * host_workers() * simd::pointwise_strip)) *
                       simd::pointwise_strip;
    Index const tiles = length / kernels_.tile, pieces = ceil_div(tiles, most / kernels_.tile);
    Tiling const lines(patch, line);
    Workers{true, workspace, worker_bytes_}.run(
        "shardops::conv3d::pointwise", geometry_.groups * lines.count() * pieces, [&](Index task, Workspace own) {
          Index const group = task / pieces / lines.count(), first_output = group * geometry_.outputs;
          Position const start = position_in(lines[task / pieces % lines.count()]);
          Range const part = even_part(tiles, pieces, task % pieces);
          Index const first = part.begin * kernels_.tile,
                      count = (part.end == tiles ? length : part.end * kernels_.tile) - first;
          Matrix<R> const y(operands.y.address(first_output, start) + first, geometry_.outputs, count,
                            operands.y.stride(1));
          kernels_.pointwise(
              {{x.address(group * geometry_.inputs, start) + first, geometry_.inputs, count, x.stride(1)},
               weights_.data() + group * group_weights(geometry_),
               &operands.bias(first_output),
               y,
               own.take<R>(2, geometry_.inputs | 1, simd::pointwise_strip).data()});
          if (operands.activation != Activation::none)
            simd::activate(operands.activation, y.data, y.columns, y.rows, y.stride);
          progress.advance(count * y.rows);
        });
  }

 private:
  static Index group_weights(Geometry const& geometry) {
    return round_up(geometry.outputs, simd::pointwise_panel) * geometry.inputs;
  }
  static Index worker_bytes(Problem const& problem) {
    return greater(2 * (problem.geometry.inputs | 1) * simd::pointwise_strip * Index{sizeof(R)},
                   choose_direct_blocks(problem).worker_bytes);
  }

  Geometry geometry_;
  Index worker_bytes_;
  Buffer<R> weights_;
  HostDirect<T> direct_;
  simd::InPlaceKernels<T> kernels_ = simd::in_place_kernels<T>();
};

}  // namespace

Entry host_pointwise() { return Entry::of<HostPointwise>("host_pointwise", Kernel::simd); }

}  // namespace shardops::conv3d
