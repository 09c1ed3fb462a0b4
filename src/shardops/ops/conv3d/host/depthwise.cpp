#include <algorithm>

#include "shardops/exec/activation/activation_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/direct.hpp"
#include "shardops/ops/conv3d/host/in_place_simd.hpp"

namespace shardops::conv3d {
namespace {

/// For one input channel a group. A table of rows stands for the padding and the halos along T and H.
template <class T>
class HostDepthwise final : public Conv3dKernel<T> {
  using R = Real<T>;

 public:
  static bool applies(Problem const& problem) {
    Geometry const& geometry = problem.geometry;
    Axis const& h = geometry.axes[1];
    return HostDirect<T>::applies(problem) && geometry.inputs == 1 && geometry.taps() <= 512 && h.kernel == 3 &&
           h.stride == 1 && h.dilation == 1 && geometry.axes[2].stride == 1 && geometry.axes[2].input <= widest;
  }
  static bool pays(Problem const& problem) {
    return problem.geometry.outputs <= 3 && problem.extent[3] >= lanes_of(problem.operand);
  }
  static KernelMemory memory(Problem const& problem) {
    return {2 * HostDirect<T>::memory(problem).held_bytes + real(problem.geometry.axes[2].input) * sizeof(T),
            host_workers() * worker_bytes(problem)};
  }

  HostDepthwise(Space const& space, Problem const& problem)
      : worker_bytes_(worker_bytes(problem)),
        weights_("shardops::conv3d::depthwise_weights", problem.geometry.weights()),
        zeros_("shardops::conv3d::zeros", problem.geometry.axes[2].input),
        direct_(space, problem) {
    std::fill_n(zeros_.data(), zeros_.size(), T(0.0F));
  }

  std::string method() const override { return "direct, in place (simd)"; }

  void set_weights(Space const& space, In<T, 5> weight) override {
    direct_.set_weights(space, weight);
    std::copy_n(weight.data(), weight.size(), weights_.data());
  }

  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override {
    Geometry const& geometry = operands.geometry;
    auto const [batch, frames, rows, columns] = operands.patch.extent();
    Range const needed = geometry.needed(2, operands.patch.sides[2]);
    if (intersect(operands.x.own.held(2), needed) != needed || needed.size() > zeros_.size() ||
        lesser(needed.size(), columns) < lanes_of(element_of<T>()))
      return direct_.run(space, operands, workspace, progress);

    // A band of each frame that an output reads stays in the level-2 cache.
    Index const cached = level2_cache_bytes() / 2 / (columns * Index{sizeof(R)} * (geometry.axes[0].kernel + 3));
    Index const band = even_sizes(rows, 8, {clamped<Index>(cached, 8, most_rows) / 8})[0];
    Index const bands = batch * geometry.groups * ceil_div(rows, band);
    Tiling const tiling(operands.patch, {1, ceil_div(frames, ceil_div(8 * host_workers(), bands)), band, columns});
    Workers{true, workspace, worker_bytes_}.run(
        "shardops::conv3d::depthwise", geometry.groups * tiling.count(), [&](Index task, Workspace own) {
          Patch const patch = tiling[task % tiling.count()];
          run_band(operands, patch, task / tiling.count(), own.take<std::uintptr_t>(table_size(geometry)).data());
          progress.advance(patch.size() * geometry.outputs);
        });
  }

 private:
  static constexpr Index most_rows = 128, widest = 1 << 20;

  static Index table_size(Geometry const& geometry) { return geometry.axes[0].kernel * (most_rows + 2); }
  static Index worker_bytes(Problem const& problem) {
    return greater(round_up(table_size(problem.geometry) * Index{sizeof(T const*)}, 64),
                   choose_direct_blocks(problem).worker_bytes);
  }

  /// Lists `count` rows from `p` on.
  void list_rows(Operands<T> const& operands, Index channel, Position p, Index count, T const** rows) const {
    Subtensor<T const> const& own = operands.x.own;
    for (Index const end = p.h + count; p.h < end;) {
      if (!own.holds(p)) {
        Channels<T> const row = operands.samples(p);
        *rows++ = row.first != nullptr ? row.first + channel * row.step : zeros_.data();
        ++p.h;
        continue;
      }
      T const* const first = own.address(channel, p);
      Index const run = lesser(end, own.held(1).end) - p.h, pitch = own.stride(3);
      for (Index i = 0; i < run; ++i) *rows++ = first + i * pitch;
      p.h += run;
    }
  }

  void run_band(Operands<T> const& operands, Patch const& patch, Index group, void* memory) const {
    Geometry const& geometry = operands.geometry;
    auto const& [t, h, w] = geometry.axes;
    auto const** const table = static_cast<T const**>(memory);
    // A halo may have no other columns than these.
    Range const held = geometry.needed(2, patch.sides[2]);
    Index const rows = patch.sides[1].size();
    for (Position p = position_in(patch); p.t < patch.sides[0].end; ++p.t) {
      for (Index tap = 0; tap < t.kernel; ++tap) {
        list_rows(operands, group, {p.batch, t.sample(p.t, tap), h.sample(p.h), held.begin}, rows + 2,
                  table + tap * (rows + 2));
      }
      T const* const newest = table[(t.kernel - 1) * (rows + 2) + 1];
      for (Index o = group * geometry.outputs; o < (group + 1) * geometry.outputs; ++o) {
        Matrix<R> const y(operands.y.address(o, p), rows, patch.sides[2].size(), operands.y.stride(3));
        kernel_({table,
                 held,
                 geometry.replicate,
                 weights_.data() + o * geometry.taps(),
                 t.kernel,
                 w.kernel,
                 w.sample(p.w),
                 w.dilation,
                 operands.bias(o),
                 y,
                 {newest, y.data},
                 {operands.x.own.stride(2) * Index{sizeof(T)}, operands.y.stride(2) * Index{sizeof(R)}}});
        if (operands.activation != Activation::none)
          simd::activate(operands.activation, y.data, y.columns, y.rows, y.stride);
      }
    }
  }

  Index worker_bytes_;
  Buffer<R> weights_;
  Buffer<T> zeros_;
  HostDirect<T> direct_;
  void (*kernel_)(simd::DepthwiseFrame<T> const&) = simd::in_place_kernels<T>().depthwise;
};

}  // namespace

Entry host_depthwise() { return Entry::of<HostDepthwise>("host_depthwise", Kernel::simd); }

}  // namespace shardops::conv3d
