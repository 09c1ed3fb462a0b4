#include "shardops/ops/conv3d/conv3d.hpp"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "shardops/exec/require.hpp"
#include "shardops/ops/conv3d/dist/halo_exchange.hpp"
#include "shardops/ops/conv3d/dist/own_replica.hpp"
#include "shardops/ops/conv3d/dist/partial_sums.hpp"

namespace shardops {

template <class T>
struct Conv3d<T>::Impl {
  using R = Real<T>;

  struct Part {
    conv3d::Piece piece;
    conv3d::LocalKernel<T> local;
  };

  Impl(Space const& space, Comm const& ranks, conv3d::OwnReplica const& replica, Shape own_x_shape,
       Shape own_weight_shape, Conv3dOptions const& options)
      : comm(ranks),
        rank(comm.rank() - replica.first_rank),
        decomposition(conv3d::geometry_of(replica.x_shape, replica.weight_shape, options), replica.split,
                      element_of<T>(), options),
        x_shape(std::move(own_x_shape)),
        weight_shape(std::move(own_weight_shape)),
        output_box(decomposition.output_box(rank)),
        first_group(first_group_of_x()) {
    output_box[0] = replica.samples;
    Kernel kernel = resolve(options.kernel);
    Index workspace_bytes = 0;
    for (conv3d::Piece const& piece : decomposition.pieces(rank)) {
      parts.push_back({piece, {space, decomposition.problem(piece, rank)}});
      workspace_bytes = greater(workspace_bytes, parts.back().local.workspace_bytes);
      kernel = parts.back().local.entry->form;
    }
    workspace = {"shardops::conv3d::workspace", workspace_bytes};
    if (decomposition.sums_partials()) sums.emplace(decomposition, replica.first_rank, rank, kernel);
    if (auto const& blocks = decomposition.blocks()) halos.emplace(*blocks, replica.first_rank, rank);
  }

  Index first_group_of_x() const {
    conv3d::Geometry const& whole = decomposition.whole();
    if (decomposition.partition() != Conv3dPartition::output_channels || x_shape[1] == whole.groups * whole.inputs)
      return 0;
    Range const used = decomposition.groups(rank);
    if (x_shape[1] == used.size() * whole.inputs) return used.begin;
    throw InputError("x", fmt::format("x has {} channels on a rank that needs all {}, or the {} of its own groups",
                                      x_shape[1], whole.groups * whole.inputs, used.size() * whole.inputs));
  }

  void compute(Space const& space, conv3d::HaloedInput<T> const& x, conv3d::Subtensor<R> const& y,
               conv3d::Patch const& patch, Progress& progress) const {
    for (auto const& [piece, local] : parts) {
      conv3d::Geometry const& geometry = piece.geometry;
      Index const first_input = (piece.group - first_group) * geometry.inputs;
      conv3d::Operands<T> operands{geometry,
                                   x,
                                   local.bias.view(),
                                   y.channels({piece.output, piece.output + geometry.groups * geometry.outputs}),
                                   patch,
                                   local.activation};
      operands.x.own = x.own.channels({first_input, first_input + geometry.groups * geometry.inputs});
      local.kernel->run(space, operands, Workspace(workspace), progress);
    }
  }

  Comm comm;
  /// Within the replica, which is all that `decomposition` knows.
  int rank;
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
                  In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options)
    : Conv3d(space, comm, conv3d::replicas_of(comm, partition, x_shape), x_shape, weight, bias, options) {}

template <class T>
Conv3d<T>::Conv3d(Space const& space, Comm const& comm, std::vector<Conv3dReplica> const& replicas,
                  Shape const& x_shape, In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options) {
  Region const region("shardops::conv3d::plan");
  Shape const weight_shape = shape_of(weight);
  conv3d::OwnReplica const replica = conv3d::find_own_replica(comm, replicas, x_shape, weight_shape, options);
  comm.agree([&] { impl_ = std::make_unique<Impl>(space, comm, replica, x_shape, weight_shape, options); });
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
  // Partial sums get the bias and the activation once, after they are added.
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
  conv3d::Patch const patch = decomposition.output_patch(plan.rank);
  auto const own = conv3d::subtensor(x.data(), plan.x_shape[1], decomposition.input_patch(plan.rank));
  auto const result = conv3d::subtensor(y.data(), plan.output_box[1].size(), patch);
  Progress progress(plan.sums ? volume(decomposition.whole().output_shape()) : volume(plan.output_box));

  if (plan.sums) {
    auto const partial = [&](conv3d::Patch const& slab, conv3d::Subtensor<Real<T>> const& to) {
      plan.compute(space, {own}, to, slab, progress);
    };
    return plan.sums->run(space, plan.comm, partial, result);
  }
  if (!plan.halos) return plan.compute(space, {own}, result, patch, progress);
  conv3d::BlockGrid const& blocks = plan.halos->blocks();
  for (Index round = 0; round < blocks.rounds(); ++round) {
    conv3d::HaloedInput<T> const haloed = plan.halos->fetch(space, plan.comm, own, round);
    conv3d::Patch const slab = blocks.slab(plan.rank, round);
    if (slab.size() > 0) plan.compute(space, haloed, result, slab, progress);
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
