#include "shardops/ops/conv3d/conv3d.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "shardops/exec/require.hpp"
#include "shardops/ops/conv3d/dist/halo_exchange.hpp"
#include "shardops/ops/conv3d/dist/partial_sums.hpp"

namespace shardops {
namespace conv3d {
namespace {

void require_same_options(Comm const& comm, Conv3dPartition partition, Conv3dOptions const& options) {
  auto const listed = [](std::array<Index, 3> const& triple) { return Shape(triple.begin(), triple.end()); };
  comm.require_same("stride", listed(options.stride));
  comm.require_same("padding", listed(options.padding));
  comm.require_same("dilation", listed(options.dilation));
  comm.require_same("[partition, groups, padding_mode, causal, algorithm, workspace_bytes]",
                    Shape{static_cast<Index>(partition), options.groups, static_cast<Index>(options.padding_mode),
                          options.causal ? 1 : 0, static_cast<Index>(options.algorithm), options.workspace_bytes});
}

/// What can be checked of a shard before the whole is known.
void require_shard(Conv3dPartition partition, Shape const& x, Shape const& weight, Index groups) {
  if (x.size() != 5 || *std::min_element(x.begin(), x.end()) < 0) {
    throw InputError("x", "x has the shape " + to_string(x) + " on a rank, but must be [B, C, T, H, W]");
  }
  if (groups < 1) throw InputError("groups", fmt::format("groups = {}: it must be at least 1", groups));
  if (splits_input_channels(partition) && x[1] != checked_product(groups, weight[1])) {
    throw InputError("x", fmt::format("x has {} channels on a rank whose weight takes {} in each of groups = {}", x[1],
                                      weight[1], groups));
  }
}

/// Collective. Pieces the whole tensors' shapes together from the ranks' own.
Decomposition decomposition_of(Comm const& comm, Conv3dPartition partition, Shape x, Shape weight, Element operand,
                               Conv3dOptions const& options) {
  int const axis = split_axis(partition);
  Index& split = axis >= 0 ? x[2 + axis] : weight[splits_input_channels(partition) ? 1 : 0];
  std::vector<Range> const shards = ranges_of(comm.all_gather(split));
  split = shards.back().end;
  if (axis < 0) x[1] = 0;
  comm.require_same("weight", weight);
  if (axis < 0) x[1] = checked_product(options.groups, weight[1]);
  comm.require_same("x", x);
  return {geometry_of(x, weight, options), partition, shards, operand, options};
}

}  // namespace
}  // namespace conv3d

template <class T>
struct Conv3d<T>::Impl {
  using R = Real<T>;

  struct Part {
    conv3d::Piece piece;
    conv3d::LocalKernel<T> local;
  };

  Impl(Space const& space, Comm const& ranks, conv3d::Decomposition whole, Shape own_x_shape, Shape own_weight_shape,
       Kernel kernel)
      : comm(ranks),
        decomposition(std::move(whole)),
        x_shape(std::move(own_x_shape)),
        weight_shape(std::move(own_weight_shape)),
        output_box(decomposition.output_box(comm.rank())),
        first_group(first_group_of_x()) {
    Index workspace_bytes = 0;
    for (conv3d::Piece const& piece : decomposition.pieces(comm.rank())) {
      parts.push_back({piece, {space, decomposition.problem(piece, comm.rank())}});
      workspace_bytes = greater(workspace_bytes, parts.back().local.workspace_bytes);
      kernel = parts.back().local.entry->form;
    }
    workspace = {"shardops::conv3d::workspace", workspace_bytes};
    if (decomposition.sums_partials()) sums.emplace(decomposition, comm.rank(), kernel);
    if (conv3d::split_axis(decomposition.partition()) >= 0) halos.emplace(decomposition, comm.rank());
  }

  Index first_group_of_x() const {
    conv3d::Geometry const& whole = decomposition.whole();
    if (decomposition.partition() != Conv3dPartition::output_channels || x_shape[1] == whole.groups * whole.inputs)
      return 0;
    Range const used = decomposition.groups(comm.rank());
    if (x_shape[1] == used.size() * whole.inputs) return used.begin;
    throw InputError("x", fmt::format("x has {} channels on a rank that needs all {}, or the {} of its own groups",
                                      x_shape[1], whole.groups * whole.inputs, used.size() * whole.inputs));
  }

  void compute(Space const& space, conv3d::HaloedInput<T> const& x, conv3d::Subtensor<R> const& y,
               conv3d::Patch const& patch, Progress& progress) const {
    for (auto const& [piece, local] : parts) {
      conv3d::Geometry const& geometry = piece.geometry;
      Index const first_input = (piece.group - first_group) * geometry.inputs;
      conv3d::Operands<T> operands{geometry, x, local.bias.view(),
                                   y.channels({piece.output, piece.output + geometry.groups * geometry.outputs}),
                                   patch};
      operands.x.own = x.own.channels({first_input, first_input + geometry.groups * geometry.inputs});
      local.kernel->run(space, operands, Workspace(workspace), progress);
    }
  }

  Comm comm;
  conv3d::Decomposition decomposition;
  Shape x_shape;
  Shape weight_shape;
  Box output_box;
  /// The group that this rank's x begins with.
  Index first_group;
  std::optional<conv3d::PartialSums<R>> sums;
  std::optional<conv3d::HaloExchange<T>> halos;
  std::vector<Part> parts;
  Buffer<char> workspace;
};

template <class T>
Conv3d<T>::Conv3d(Space const& space, Comm const& comm, Conv3dPartition partition, Shape const& x_shape,
                  In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options) {
  Region const region("shardops::conv3d::plan");
  conv3d::require_same_options(comm, partition, options);
  Shape const weight_shape = shape_of(weight);
  comm.agree([&] { conv3d::require_shard(partition, x_shape, weight_shape, options.groups); });
  auto const decomposition = conv3d::decomposition_of(comm, partition, x_shape, weight_shape, element_of<T>(), options);
  comm.agree([&] {
    impl_ = std::make_unique<Impl>(space, comm, decomposition, x_shape, weight_shape, resolve(options.kernel));
  });
  set_weights(space, weight, bias);
  space.fence();
}

template <class T>
void Conv3d<T>::set_weights(Space const& space, In<T, 5> weight, In<Real<T>, 1> bias) {
  Region const region("shardops::conv3d::set_weights");
  Impl& plan = *impl_;
  bool const has_bias = plan.comm.max(static_cast<Index>(bias.size())) > 0;
  plan.comm.agree([&] {
    require_shape("weight", weight, plan.weight_shape);
    if (has_bias) require_shape("bias", bias, {plan.weight_shape[0]});
  });
  // Partial sums get the bias once, after they are added.
  if (plan.sums) plan.sums->set_bias(space, std::exchange(bias, {}));
  for (auto& [piece, local] : plan.parts) local.set_weights(space, weight, bias, piece.output);
}

template <class T>
Conv3d<T>::Conv3d(Conv3d&& other) noexcept = default;
template <class T>
Conv3d<T>& Conv3d<T>::operator=(Conv3d&& other) noexcept = default;
template <class T>
Conv3d<T>::~Conv3d() = default;

template <class T>
Box const& Conv3d<T>::output_box() const {
  return impl_->output_box;
}

template <class T>
void Conv3d<T>::run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y) {
  Region const region("shardops::conv3d");
  Impl const& plan = *impl_;
  conv3d::Decomposition const& decomposition = plan.decomposition;
  plan.comm.agree([&] {
    require_shape("x", x, plan.x_shape);
    require_shape("y", y, extents(plan.output_box));
  });
  int const axis = conv3d::split_axis(decomposition.partition());
  conv3d::Patch held = decomposition.whole().input_patch();
  if (axis >= 0) held.sides[axis] = decomposition.shard(plan.comm.rank());
  conv3d::Patch const patch = decomposition.output_patch(plan.comm.rank());
  auto const own = conv3d::subtensor(x.data(), plan.x_shape[1], held);
  auto const result = conv3d::subtensor(y.data(), plan.output_box[1].size(), patch);
  Progress progress(plan.sums ? volume(decomposition.whole().output_shape()) : volume(plan.output_box));

  if (plan.sums) {
    auto const partial = [&](conv3d::Patch const& slab, conv3d::Subtensor<Real<T>> const& to) {
      plan.compute(space, {own}, to, slab, progress);
    };
    return plan.sums->run(space, plan.comm, partial, result);
  }
  if (!plan.halos) return plan.compute(space, {own}, result, patch, progress);
  conv3d::Tiling const slabs = decomposition.slabs();
  for (Index i = 0; i < slabs.count(); ++i) {
    conv3d::Patch slab = slabs[i];
    slab.sides[axis] = patch.sides[axis];
    plan.compute(space, plan.halos->fetch(space, plan.comm, own, slab), result, slab, progress);
  }
}

template <class T>
std::string Conv3d<T>::algorithm() const {
  return impl_->parts.empty() ? "none on this rank" : impl_->parts.front().local.algorithm();
}

template class Conv3d<float>;
template class Conv3d<double>;
template class Conv3d<bfloat16>;

}  // namespace shardops
