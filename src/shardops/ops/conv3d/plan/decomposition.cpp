#include "shardops/ops/conv3d/plan/decomposition.hpp"

#include <algorithm>

#include "shardops/ops/conv3d/backward/local_gradients.hpp"

namespace shardops::conv3d {
namespace {

/// The share of the workspace limit that communication may take.
constexpr double buffer_share = 0.4;

}  // namespace

Decomposition::Decomposition(Geometry const& whole, Split const& split, Element operand, Conv3dOptions const& options)
    : whole_(whole),
      partition_(split.partition),
      shards_(split.channels),
      operand_(operand),
      options_(options),
      slab_(whole.extent()) {
  if (!splits_channels(partition_)) {
    blocks_.emplace(whole, split.sides, buffer_share * real(options.workspace_bytes) / real(size_of(operand)));
  }
  if (sums_partials()) plan_sums();
}

void Decomposition::plan_sums() {
  contributors_ = std::count_if(shards_.begin(), shards_.end(), [](Range shard) { return !shard.empty(); });
  Index const channels = whole_.groups * whole_.outputs;
  double const value_bytes = real(size_of(real_of(operand_)));
  // Several slabs let one travel while the next is computed, but small ones compute and travel slowly.
  double const most_bytes = greater(real(channels) * positions_in(slab_) * value_bytes / 8, 2e6);
  slab_ = shrink(slab_, [&](Extent const& extent) {
    double const slab_bytes = real(channels) * positions_in(extent) * value_bytes;
    double const incoming = real(contributors_) * real(summed_by(0, patch_of(extent).size()).size()) * value_bytes;
    return slab_bytes <= most_bytes && 3 * slab_bytes + incoming <= buffer_share * real(options_.workspace_bytes);
  });
}

Patch Decomposition::input_patch(int rank) const { return blocks_ ? blocks_->input_patch(rank) : whole_.input_patch(); }

Patch Decomposition::output_patch(int rank) const {
  return blocks_ ? blocks_->output_patch(rank) : patch_of(whole_.extent());
}

Range Decomposition::output_channels(int rank) const {
  Index const all = whole_.groups * whole_.outputs;
  if (partition_ == Conv3dPartition::input_channels_scattered) return even_part(all, ranks(), rank);
  return partition_ == Conv3dPartition::output_channels ? shards_[rank] : Range{0, all};
}

Range Decomposition::groups(int rank) const {
  if (partition_ != Conv3dPartition::output_channels) return {0, whole_.groups};
  Range const own = shards_[rank];
  return own.empty() ? Range{} : Range{own.begin / whole_.outputs, ceil_div(own.end, whole_.outputs)};
}

std::vector<Piece> Decomposition::pieces(int rank) const {
  Geometry geometry = whole_;
  if (splits_input_channels(partition_)) geometry.inputs = shards_[rank].size();
  if (geometry.inputs == 0 || output_patch(rank).size() == 0) return {};
  if (partition_ != Conv3dPartition::output_channels) return {{geometry, 0, 0}};
  std::vector<Piece> pieces;
  Range const own = shards_[rank];
  for (Index first = own.begin; first < own.end; first += geometry.groups * geometry.outputs) {
    geometry.outputs = lesser(whole_.outputs - first % whole_.outputs, own.end - first);
    geometry.groups = geometry.outputs == whole_.outputs ? (own.end - first) / whole_.outputs : 1;
    pieces.push_back({geometry, first / whole_.outputs, first - own.begin});
  }
  return pieces;
}

Problem Decomposition::problem(Piece const& piece, int rank) const {
  Problem problem{piece.geometry, blocks_ ? blocks_->slab(rank, 0).extent() : slab_, operand_, options_};
  if (sums_partials()) problem.options.activation = Activation::none;
  return problem;
}

KernelMemory const& Decomposition::memory(Piece const& piece, int rank) const {
  Problem const local = problem(piece, rank);
  std::array<Index, 7> const key{local.geometry.groups, local.geometry.inputs, local.geometry.outputs, local.extent[0],
                                 local.extent[1],       local.extent[2],       local.extent[3]};
  auto found = memories_.find(key);
  if (found != memories_.end()) return found->second;
  KernelMemory memory = kernels().choose(local).memory(local);
  if (options_.gradients) {
    KernelMemory const backward = local_gradients_memory(gradient_problem(piece, rank), has_gradient_rounds());
    memory = {memory.held_bytes + backward.held_bytes, greater(memory.workspace_bytes, backward.workspace_bytes)};
  }
  return memories_.emplace(key, memory).first->second;
}

Problem Decomposition::gradient_problem(Piece const& piece, int rank) const {
  Problem local = problem(piece, rank);
  if (blocks_ || gathered_values() > 0) return local;
  return {local.geometry, whole_.extent(), operand_, options_};
}

Box Decomposition::weight_box(int rank) const {
  Box box = shardops::whole(whole_.weight_shape());
  if (!blocks_) box[partition_ == Conv3dPartition::output_channels ? 0 : 1] = shards_[rank];
  return box;
}

bool Decomposition::has_gradient_rounds() const {
  return blocks_ ? blocks_->rounds() > 1 : gathered_values() > 0 && slabs().count() > 1;
}

Index Decomposition::gathered_values() const {
  if (!sums_partials() || partition_ != Conv3dPartition::input_channels_scattered) return 0;
  return lesser<Index>(slabs().count(), 2) * whole_.groups * whole_.outputs * patch_of(slab_).size();
}

Cost Decomposition::gradient_cost(int rank) const {
  Box const weights = weight_box(rank);
  Cost cost{real(volume(weights)) * sizeof(double) + ChannelSums<float>::bytes(weights[0].size())};
  if (blocks_) {
    double const bytes = real(size_of(real_of(operand_)));
    cost.workspace_bytes += (real(blocks_->buffers(rank).outgoing) + real(blocks_->buffers(rank).incoming)) * bytes;
    cost.sent_bytes = blocks_->received_values(rank) * bytes;
  } else if (gathered_values() > 0) {
    cost.workspace_bytes += real(gathered_values()) * real(size_of(operand_));
    cost.sent_bytes = real(volume(output_box(rank))) * (ranks() - 1) * real(size_of(operand_));
  }
  return cost;
}

Range Decomposition::summed_by(int rank, Index positions) const {
  if (partition_ == Conv3dPartition::input_channels) {
    return even_part(whole_.groups * whole_.outputs * positions, ranks(), rank);
  }
  Range const channels = output_channels(rank);
  return {channels.begin * positions, channels.end * positions};
}

Buffers Decomposition::buffers(int rank) const {
  if (blocks_) return blocks_->buffers(rank);
  if (!sums_partials()) return {};
  Index const positions = patch_of(slab_).size();
  Index const slab_size = whole_.groups * whole_.outputs * positions;
  Index const own = summed_by(rank, positions).size();
  return {shards_[rank].empty() ? 0 : lesser<Index>(slabs().count(), 2) * slab_size,
          checked_product(contributors_, own), partition_ == Conv3dPartition::input_channels ? slab_size : own};
}

double Decomposition::sent_bytes(int rank) const {
  if (blocks_) return blocks_->sent_values(rank) * real(size_of(operand_));
  if (!sums_partials()) return 0;
  double values = 0;
  for (auto const& [extent, count] : slabs().kinds()) {
    Index const positions = patch_of(extent).size();
    Index const own = summed_by(rank, positions).size();
    if (!shards_[rank].empty()) values += real(count) * real(whole_.groups * whole_.outputs * positions - own);
    if (partition_ == Conv3dPartition::input_channels) values += real(count) * real(own) * (ranks() - 1);
  }
  return values * real(size_of(real_of(operand_)));
}

Cost Decomposition::cost(int rank) const {
  Buffers const sizes = buffers(rank);
  double const values = real(sizes.outgoing) + real(sizes.incoming) + real(sizes.assembled);
  double const bias = sums_partials() ? real(output_channels(rank).size()) : 0;
  double bytes = (values + bias) * real(size_of(blocks_ ? operand_ : real_of(operand_)));
  Index scratch = 0;
  for (Piece const& piece : pieces(rank)) {
    bytes += memory(piece, rank).held_bytes +
             real(piece.geometry.groups * piece.geometry.outputs * size_of(real_of(operand_)));
    scratch = greater(scratch, memory(piece, rank).workspace_bytes);
  }
  Cost const backward = options_.gradients ? gradient_cost(rank) : Cost{};
  return {bytes + real(scratch) + backward.workspace_bytes, sent_bytes(rank) + backward.sent_bytes};
}

}  // namespace shardops::conv3d
