#include "shardops/ops/conv3d/forward_pass.hpp"
#include "shardops/core/error.hpp"

#include <fmt/format.h>

#include <utility>

namespace shardops::conv3d {
namespace {

Index first_group_of(Decomposition const& decomposition, int rank, Index channels) {
  Geometry const& whole = decomposition.whole();
  if (decomposition.partition() != Conv3dPartition::output_channels || channels == whole.groups * whole.inputs)
    return 0;
  Range const used = decomposition.groups(rank);
  if (channels == used.size() * whole.inputs) return used.begin;
  throw InputError("x", fmt::format("x has {} channels on a rank that needs all {}, or the {} of its own groups",
                                    channels, whole.groups * whole.inputs, used.size() * whole.inputs));
}

}  // namespace

template <class T>
ForwardPass<T>::ForwardPass(Space const& space, Comm ranks, OwnReplica const& replica, Index own_channels,
                            Conv3dOptions const& options)
    : comm(std::move(ranks)),
      first_rank(replica.first_rank),
      rank(comm.rank() - first_rank),
      decomposition(geometry_of(replica.x_shape, replica.weight_shape, options), replica.split, element_of<T>(),
                    options),
      first_group(first_group_of(decomposition, rank, own_channels)),
      form(resolve(options.kernel)) {
  Index workspace_bytes = 0;
  for (Piece const& piece : decomposition.pieces(rank)) {
    parts.push_back({piece, {space, decomposition.problem(piece, rank)}});
    workspace_bytes = greater(workspace_bytes, decomposition.memory(piece, rank).workspace_bytes);
    form = parts.back().local.entry->form;
  }
  workspace = {"shardops::conv3d::workspace", workspace_bytes};
  if (decomposition.sums_partials()) sums.emplace(decomposition, first_rank, rank, form);
  if (auto const& blocks = decomposition.blocks()) halos.emplace(*blocks, first_rank, rank);
}

template <class T>
Range ForwardPass<T>::inputs_of(Piece const& piece) const {
  Index const first = (piece.group - first_group) * piece.geometry.inputs;
  return {first, first + piece.geometry.groups * piece.geometry.inputs};
}

template <class T>
Range ForwardPass<T>::outputs_of(Piece const& piece) {
  return {piece.output, piece.output + piece.geometry.groups * piece.geometry.outputs};
}

template <class T>
void ForwardPass<T>::compute(Space const& space, HaloedInput<T> const& x, Subtensor<R> const& y, Patch const& patch,
                             Activation activation, Progress& progress) const {
  if (patch.size() == 0) return;
  for (auto const& [piece, local] : parts) {
    Operands<T> operands{piece.geometry, x, local.bias.view(), y.channels(outputs_of(piece)), patch, activation};
    operands.x.own = x.own.channels(inputs_of(piece));
    local.kernel->run(space, operands, Workspace(workspace), progress);
  }
}

template <class T>
void ForwardPass<T>::run(Space const& space, Subtensor<T const> const& x, Subtensor<R> const& y, Activation activation,
                         Progress& progress) const {
  if (sums) {
    auto const partial = [&](Patch const& slab, Subtensor<R> const& to) {
      compute(space, {x}, to, slab, Activation::none, progress);
    };
    return sums->run(space, comm, partial, y, activation);
  }
  if (!halos) return compute(space, {x}, y, decomposition.output_patch(rank), activation, progress);
  for (Index round = 0; round < halos->blocks().rounds(); ++round) run_round(space, x, &y, round, activation, progress);
}

template <class T>
HaloedInput<T> ForwardPass<T>::run_round(Space const& space, Subtensor<T const> const& x, Subtensor<R> const* y,
                                         Index round, Activation activation, Progress& progress) const {
  BlockGrid const& blocks = halos->blocks();
  Transfer transfer = halos->start(space, comm, x, round);
  Patch const interior = blocks.interior(rank, round);
  if (y != nullptr) compute(space, {x}, *y, interior, activation, progress);
  transfer.wait();
  HaloedInput<T> haloed = halos->assemble(space, x, round);
  if (y == nullptr) return haloed;
  for (Patch const& border : around(interior, blocks.slab(rank, round))) {
    compute(space, haloed, *y, border, activation, progress);
  }
  return haloed;
}

template struct ForwardPass<float>;
template struct ForwardPass<double>;
template struct ForwardPass<bfloat16>;

}  // namespace shardops::conv3d
