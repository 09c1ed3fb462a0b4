#include "shardops/ops/conv3d/plan/decomposition.hpp"

#include <algorithm>
#include <utility>

namespace shardops::conv3d {
namespace {

/// The share of the workspace limit that communication may take.
constexpr double buffer_share = 0.4;

/// The samples of x along `axis` that are needed, summed over the given `pieces` of `size` outputs each.
double total_needed(Geometry const& geometry, int axis, Index size, Range pieces) {
  if (pieces.empty()) return 0;
  Axis const& along = geometry.axes[axis];
  auto const outputs = [&](Index piece) { return intersect({piece * size, (piece + 1) * size}, {0, along.output}); };
  auto const regime = [&](Range range) {
    Index const first = along.sample(range.begin);
    Index const end = first + along.reach(range.size());
    return std::array<bool, 5>{first < 0, first < along.input, end < 1, end <= along.input, range.size() == size};
  };
  Range const front = outputs(pieces.begin);
  Range const back = outputs(pieces.end - 1);
  // Between pieces that the edges cut in the same way the count changes evenly.
  if (regime(front) == regime(back)) {
    return real(pieces.size()) * real(geometry.needed(axis, front).size() + geometry.needed(axis, back).size()) / 2;
  }
  Index const middle = pieces.begin + pieces.size() / 2;
  return total_needed(geometry, axis, size, {pieces.begin, middle}) +
         total_needed(geometry, axis, size, {middle, pieces.end});
}

}  // namespace

Decomposition::Decomposition(Geometry const& whole, Conv3dPartition partition, std::vector<Range> shards,
                             Element operand, Conv3dOptions const& options)
    : whole_(whole),
      partition_(partition),
      axis_(split_axis(partition)),
      shards_(std::move(shards)),
      operand_(operand),
      options_(options),
      slab_(whole.extent()) {
  if (sums_partials()) plan_sums();
  if (axis_ >= 0) plan_halos();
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

void Decomposition::plan_halos() {
  halo_rows_.resize(shards_.size());
  // How many ranks read each row changes only where one's rows begin or end, so a sweep finds what each shard gives.
  std::vector<std::pair<Index, Index>> changes;
  for (int rank = 0; rank < ranks(); ++rank) {
    Range const needed = needed_rows(rank);
    Index const own = intersect(needed, shards_[rank]).size();
    halo_rows_[rank] = {-own, needed.size() - own};
    changes.insert(changes.end(), {{needed.begin, 1}, {needed.end, -1}});
  }
  std::sort(changes.begin(), changes.end());
  auto change = changes.begin();
  Index readers = 0;
  double deepest = 0;
  for (int rank = 0; rank < ranks(); ++rank) {
    HaloRows& rows = halo_rows_[rank];
    for (Index row = shards_[rank].begin; row < shards_[rank].end;) {
      for (; change != changes.end() && change->first <= row; ++change) readers += change->second;
      Index const end = change == changes.end() ? shards_[rank].end : lesser(change->first, shards_[rank].end);
      rows.sent = checked_sum(rows.sent, checked_product(readers, end - row));
      row = end;
    }
    deepest = greater(deepest, real(rows.sent) + 2 * real(rows.received));
  }
  slab_[1 + axis_] = 1;
  slab_ = shrink(slab_, [&](Extent const& extent) {
    return deepest * real(most_in_row(extent) * size_of(operand_)) <= buffer_share * real(options_.workspace_bytes);
  });
  slab_[1 + axis_] = whole_.axes[axis_].output;
}

Index Decomposition::most_in_row(Extent const& extent) const {
  Index count = extent[0] * whole_.groups * whole_.inputs;
  for (int axis = 0; axis < 3; ++axis) {
    if (axis != axis_) count *= lesser(whole_.axes[axis].reach(extent[1 + axis]), whole_.axes[axis].input);
  }
  return count;
}

Patch Decomposition::output_patch(int rank) const {
  Patch patch = patch_of(whole_.extent());
  if (axis_ >= 0) patch.sides[axis_] = even_part(whole_.axes[axis_].output, ranks(), rank);
  return patch;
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
  if (geometry.inputs == 0 || (axis_ >= 0 && output_patch(rank).sides[axis_].empty())) return {};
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
  Extent extent = slab_;
  if (axis_ >= 0) extent[1 + axis_] = output_patch(rank).sides[axis_].size();
  return {piece.geometry, extent, operand_, options_};
}

KernelMemory const& Decomposition::memory(Piece const& piece, int rank) const {
  Problem const local = problem(piece, rank);
  std::array<Index, 7> const key{local.geometry.groups, local.geometry.inputs, local.geometry.outputs, local.extent[0],
                                 local.extent[1],       local.extent[2],       local.extent[3]};
  auto found = memories_.find(key);
  if (found == memories_.end()) found = memories_.emplace(key, kernels().choose(local).memory(local)).first;
  return found->second;
}

Range Decomposition::summed_by(int rank, Index positions) const {
  if (partition_ == Conv3dPartition::input_channels) {
    return even_part(whole_.groups * whole_.outputs * positions, ranks(), rank);
  }
  Range const channels = output_channels(rank);
  return {channels.begin * positions, channels.end * positions};
}

Range Decomposition::needed_rows(int rank) const { return whole_.needed(axis_, output_patch(rank).sides[axis_]); }

std::vector<Halo> Decomposition::halos_received(int rank) const {
  std::vector<Halo> halos;
  for (int peer = 0; peer < ranks(); ++peer) {
    Range const rows = intersect(needed_rows(rank), shards_[peer]);
    if (peer != rank && !rows.empty()) halos.push_back({peer, rows});
  }
  return halos;
}

std::vector<Halo> Decomposition::halos_sent(int rank) const {
  std::vector<Halo> halos;
  for (int peer = 0; peer < ranks(); ++peer) {
    Range const rows = intersect(needed_rows(peer), shards_[rank]);
    if (peer != rank && !rows.empty()) halos.push_back({peer, rows});
  }
  return halos;
}

Decomposition::Buffers Decomposition::buffers(int rank) const {
  if (axis_ >= 0) {
    Index const received = checked_product(halo_rows_[rank].received, most_in_row(slab_));
    return {checked_product(halo_rows_[rank].sent, most_in_row(slab_)), received, received};
  }
  if (!sums_partials()) return {};
  Index const positions = patch_of(slab_).size();
  Index const slab_size = whole_.groups * whole_.outputs * positions;
  Index const own = summed_by(rank, positions).size();
  return {shards_[rank].empty() ? 0 : lesser<Index>(slabs().count(), 2) * slab_size,
          checked_product(contributors_, own), partition_ == Conv3dPartition::input_channels ? slab_size : own};
}

double Decomposition::sent_bytes(int rank) const {
  if (axis_ >= 0) {
    double row = real(whole_.batch * whole_.groups * whole_.inputs);
    for (int axis = 0; axis < 3; ++axis) {
      Index const size = slab_[1 + axis];
      if (axis != axis_) row *= total_needed(whole_, axis, size, {0, ceil_div(whole_.axes[axis].output, size)});
    }
    return real(halo_rows_[rank].sent) * row * real(size_of(operand_));
  }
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
  double bytes = (values + bias) * real(size_of(axis_ >= 0 ? operand_ : real_of(operand_)));
  Index scratch = 0;
  for (Piece const& piece : pieces(rank)) {
    bytes += memory(piece, rank).held_bytes +
             real(piece.geometry.groups * piece.geometry.outputs * size_of(real_of(operand_)));
    scratch = greater(scratch, memory(piece, rank).workspace_bytes);
  }
  return {bytes + real(scratch), sent_bytes(rank)};
}

}  // namespace shardops::conv3d
