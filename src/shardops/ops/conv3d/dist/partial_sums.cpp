#include "shardops/ops/conv3d/dist/partial_sums.hpp"

#include "shardops/exec/host.hpp"
#include "shardops/ops/conv3d/device/common.hpp"
#include "shardops/ops/conv3d/host/common.hpp"

namespace shardops::conv3d {

/// `parts` is [rank, value].
template <class R>
void add_parts(Space const& space, In<R, 2> parts, Out<R, 1> sums) {
  for_each(
      space, "shardops::conv3d::add_parts", grid_of(sums), KOKKOS_LAMBDA(Index i) {
        R sum = parts(0, i);
        for (Index part = 1; part < side(parts, 0); ++part) sum += parts(part, i);
        sums(i) = sum;
      });
}

template <class R>
PartialSums<R>::PartialSums(Decomposition const& decomposition, int first_rank, int rank, Kernel kernel)
    : decomposition_(decomposition),
      first_rank_(first_rank),
      rank_(rank),
      kernel_(kernel),
      bias_(decomposition.output_channels(rank).size()),
      partials_("shardops::conv3d::partial_sums", decomposition.buffers(rank).outgoing),
      incoming_("shardops::conv3d::incoming_sums", decomposition.buffers(rank).incoming),
      sums_("shardops::conv3d::sums", decomposition.buffers(rank).assembled) {}

template <class R>
void PartialSums<R>::run(Space const& space, Comm const& comm,
                         FunctionRef<void(Patch const&, Subtensor<R> const&)> compute, Subtensor<R> const& y,
                         Activation activation) const {
  Tiling const slabs = decomposition_.slabs();
  bool const replicated = decomposition_.partition() == Conv3dPartition::input_channels;
  Index const channels = decomposition_.whole().groups * decomposition_.whole().outputs;
  Transfer scatter;
  Transfer gather;
  // In round i, slab i is computed while slab i - 1 is scattered and slab i - 2 gathered.
  auto const exists = [&](Index slab) { return 0 <= slab && slab < slabs.count(); };
  for (Index i = 0; i < slabs.count() + 2; ++i) {
    R* const partial = partials_.data() + i % 2 * (partials_.size() / 2);
    if (exists(i) && partial != nullptr)
      compute(slabs[i], subtensor(partial, channels, slabs[i], AxisOrder::channels_first));
    if (replicated && exists(i - 2)) {
      gather.wait();
      store(space, slabs[i - 2], y, activation);
    }
    if (exists(i - 1)) {
      scatter.wait();
      Index const positions = slabs[i - 1].size();
      Range const own = decomposition_.summed_by(rank_, positions);
      add_parts<R>(space, view_of(incoming_, decomposition_.contributors(), own.size()),
                   Kokkos::subview(view_of(sums_), span(replicated ? own : Range{0, own.size()})));
      if (replicated) {
        gather = start_all_gather(space, comm, decomposition_, first_rank_, sums_.data(), positions);
      } else {
        store(space, slabs[i - 1], y, activation);
      }
    }
    if (exists(i)) scatter = start_scatter(space, comm, partial, slabs[i].size());
  }
}

template <class R>
Transfer PartialSums<R>::start_scatter(Space const& space, Comm const& comm, R const* partial, Index positions) const {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  Index const own = decomposition_.summed_by(rank_, positions).size();
  for (int peer = 0; peer < decomposition_.ranks(); ++peer) {
    Range const theirs = decomposition_.summed_by(peer, positions);
    if (partial != nullptr) sends.emplace_back(first_rank_ + peer, partial + theirs.begin, theirs.size());
    if (decomposition_.shard(peer).empty()) continue;
    receives.emplace_back(first_rank_ + peer, incoming_.data() + static_cast<Index>(receives.size()) * own, own);
  }
  return comm.start(space, sends, receives);
}

template <class R>
void PartialSums<R>::store(Space const& space, Patch const& slab, Subtensor<R> const& y, Activation activation) const {
  In<R, 1> const bias = bias_.view();
  Extent const extent = slab.extent();
  In<R, 5> const sums = view_of(sums_, side(bias, 0), extent[0], extent[1], extent[2], extent[3]);
  if (kernel_ == Kernel::team) return store_with_bias<R>(space, sums, bias, activation, slab, y);
  Tiling const items(slab, {1, extent[1], extent[2], extent[3]});
  host_for("shardops::conv3d::store", side(bias, 0) * items.count(), [&](Index task, int /*worker*/) {
    Index const channel = task / items.count();
    Index const item = task % items.count();
    write_results<R>({&sums(channel, item, 0, 0, 0), 0, extent[2] * extent[3], extent[3]}, {channel, channel + 1},
                     items[item], bias, activation, y);
  });
}

template class PartialSums<float>;
template class PartialSums<double>;

}  // namespace shardops::conv3d
