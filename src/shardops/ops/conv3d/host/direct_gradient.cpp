#include "shardops/ops/conv3d/host/direct_gradient.hpp"

#include <algorithm>

#include "shardops/exec/gemm/dots_simd.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/host/direct_blocks.hpp"

namespace shardops::conv3d::weight_gradient {
namespace {

/// With fewer blocks of weights than so many for each worker, the positions are shared out too.
constexpr Index tasks_per_worker = 4;

template <class T>
class HostDirectGradient final : public WeightKernel<T> {
 public:
  static KernelMemory memory(Problem const& problem) { return {0, DirectSums(problem).workspace_bytes()}; }

  HostDirectGradient(Space const& /*space*/, Problem const& problem) : sums_(problem) {}

  std::string method() const override { return "direct, dot products (simd)"; }

  void add(Space const& /*space*/, Factors<T> const& factors, Out<double, 2> totals,
           Workspace workspace) const override {
    Geometry const& geometry = factors.samples.geometry;
    sums_.add(factors, {{0, geometry.groups}, {0, geometry.outputs}, {0, geometry.inputs}}, totals, workspace);
  }

 private:
  DirectSums sums_;
};

}  // namespace

DirectSums::DirectSums(Problem const& problem)
    : outputs_(lesser(problem.geometry.outputs, even_sizes(problem.geometry.outputs, 6, {12})[0])),
      inputs_(even_sizes(problem.geometry.inputs, 1, {clamped<Index>(432 / problem.geometry.taps(), 1, 64)})[0]),
      extent_(problem.extent),
      terms_(inputs_ * problem.geometry.taps()) {
  HostMachine const host(problem);
  Axis const* const axes = problem.geometry.axes;
  // A run of the dot products is a row if that fills its vectors, and else a whole frame.
  bool const joins_rows = 5 * round_up(extent_[3], host.lanes) > 6 * extent_[3] || axes[2].kernel == 1;
  extent_[0] = 1;
  if (!joins_rows) extent_[1] = 1;
  auto const fits = [&](Extent const& extent) {
    strips_ = {fewest_strips(axes[0], extent[1]), fewest_strips(axes[1], extent[2]),
               joins_rows ? axes[2].kernel : fewest_strips(axes[2], extent[3])};
    // Six rows of y's gradient stay in the level-1 cache.
    if (positions_in(extent) > (outputs_ > 2 ? 1100 : 4400)) return false;
    BlockLayout const layout(problem.geometry, strips_, extent, host.lanes);
    worker_bytes_ = round_up(Workspace::bytes_for([&](Workspace& workspace) {
                               workspace.take<char>(outputs_, odd_pitch(patch_of(extent).size()), host.real_bytes);
                               workspace.take<char>(inputs_, layout.channel_pitch, host.real_bytes);
                               workspace.take<Index>(terms_);
                             }),
                             64);
    return real(worker_bytes_) <= lesser(0.7 * host.cache_bytes, host.scratch_bytes / real(host.workers));
  };
  fits(extent_ = shrink(extent_, fits));
}

Index DirectSums::workspace_bytes() const {
  return Workspace::bytes_for([&](Workspace& workspace) {
    workspace.take<double>(tasks_per_worker * host_workers(), outputs_, terms_);
    workspace.take<char>(host_workers(), worker_bytes_);
  });
}

template <class T>
void DirectSums::add(Factors<T> const& factors, WeightBlock const& weights, Out<double, 2> totals,
                     Workspace workspace) const {
  Geometry const& geometry = factors.samples.geometry;
  Tiling const patches(factors.samples.patch, extent_);
  Index const across = ceil_div(weights.inputs.size(), inputs_), down = ceil_div(weights.outputs.size(), outputs_);
  Index const blocks = weights.groups.size() * down * across;
  Index const parts = clamped(tasks_per_worker * host_workers() / blocks, Index{1}, patches.count());
  auto const partial = workspace.take<double>(tasks_per_worker * host_workers(), outputs_, terms_);
  auto const block_at = [&](Index i) {
    Index const group = weights.groups.begin + i / across / down;
    Index const output = weights.outputs.begin + i / across % down * outputs_;
    Index const input = weights.inputs.begin + i % across * inputs_;
    return WeightBlock{{group, group + 1},
                       intersect(weights.outputs, {output, output + outputs_}),
                       intersect(weights.inputs, {input, input + inputs_})};
  };
  auto const totals_of = [&](WeightBlock const& block) {
    Index const first = block.groups.begin * geometry.outputs;
    return matrix_of(totals).block({first + block.outputs.begin, first + block.outputs.end},
                                   {block.inputs.begin * geometry.taps(), block.inputs.end * geometry.taps()});
  };

  Workers const workers{true, workspace, worker_bytes_};
  workers.run("shardops::conv3d::weight_gradient", blocks * parts, [&](Index task, Workspace own) {
    WeightBlock const block = block_at(task / parts);
    Matrix<double> sums = totals_of(block);
    if (parts > 1) {
      sums = {&partial(task, 0, 0), sums.rows, sums.columns};
      std::fill_n(sums.data, sums.rows * sums.columns, 0.0);
    }
    Range const share = even_part(patches.count(), parts, task % parts);
    for (Index i = share.begin; i < share.end; ++i) add_block(factors, patches[i], block, sums, own);
  });
  for (Index task = 0; parts > 1 && task < blocks * parts; ++task) {
    Matrix<double> const sums = totals_of(block_at(task / parts));
    for (Index row = 0; row < sums.rows; ++row) {
      std::transform(sums.row(row), sums.row(row) + sums.columns, &partial(task, 0, 0) + row * sums.columns,
                     sums.row(row), std::plus<>());
    }
  }
}

template <class T>
void DirectSums::add_block(Factors<T> const& factors, Patch const& patch, WeightBlock const& weights,
                           Matrix<double> totals, Workspace workspace) const {
  using R = Real<T>;
  Geometry const& geometry = factors.samples.geometry;
  BlockLayout const layout(geometry, strips_, patch.extent(), lanes_of(element_of<T>()));
  Index const frames = patch.sides[0].size(), rows = patch.sides[1].size(), columns = patch.sides[2].size();
  Index const pitch = odd_pitch(patch.size());
  R* const gradient = workspace.take<R>(outputs_, pitch).data();
  R* const samples = workspace.take<R>(inputs_, layout.channel_pitch).data();
  Index* const offsets = workspace.take<Index>(terms_).data();
  auto const in_group = [&](Range channels, Index count) {
    return Range{weights.groups.begin * count + channels.begin, weights.groups.begin * count + channels.end};
  };
  auto const along = [&](int axis) {
    return Samples{patch.sides[axis].begin, 1, patch.sides[axis].size(), patch.sides[axis].size()};
  };
  read_samples(as_input(factors), patch.batch.begin, in_group(weights.outputs, geometry.outputs),
               {along(0), along(1), along(2)}, {gradient, pitch, rows * columns, columns});
  read_strips(factors.samples, patch, in_group(weights.inputs, geometry.inputs), layout, samples);
  layout.list_offsets(geometry, weights.inputs.size(), offsets);

  if (layout.w.length == columns) {
    simd::add_dots<R>(
        {gradient, pitch, samples, offsets, 0, totals, rows * columns, frames, rows * columns, layout.frame});
  } else {
    simd::add_dots<R>({gradient, pitch, samples, offsets, 0, totals, columns, rows, columns, layout.w.length});
  }
  heartbeat();
}

template void DirectSums::add(Factors<float> const&, WeightBlock const&, Out<double, 2>, Workspace) const;
template void DirectSums::add(Factors<double> const&, WeightBlock const&, Out<double, 2>, Workspace) const;
template void DirectSums::add(Factors<bfloat16> const&, WeightBlock const&, Out<double, 2>, Workspace) const;

Entry host_direct() { return Entry::of<HostDirectGradient>("host_direct", Kernel::simd); }

}  // namespace shardops::conv3d::weight_gradient
