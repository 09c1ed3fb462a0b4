#include "shardops/ops/conv3d/dist/partial_sums.hpp"

#include "shardops/exec/host.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/conv3d/device/team.hpp"
#include "shardops/ops/conv3d/engine.hpp"

namespace shardops::conv3d {

/// `parts` is [count][size].
template <class R>
void add_parts(Space const& space, R const* parts, Index count, Index size, R* sums) {
  for_each(
      space, "shardops::conv3d::add_parts", size, KOKKOS_LAMBDA(Index i) {
        R sum = parts[i];
        for (Index part = 1; part < count; ++part) sum += parts[part * size + i];
        sums[i] = sum;
      });
}

template <class R>
PartialSums<R>::PartialSums(Schedule const& schedule, int rank, Kernel kernel, R const* bias)
    : schedule_(schedule),
      rank_(rank),
      kernel_(kernel),
      bias_(keep_bias(bias == nullptr ? nullptr : bias + schedule.output_channels(rank).begin,
                      schedule.output_channels(rank).size())),
      partials_("shardops::conv3d::partial_sums", schedule.buffers(rank).outgoing),
      incoming_("shardops::conv3d::incoming_sums", schedule.buffers(rank).incoming),
      sums_("shardops::conv3d::sums", schedule.buffers(rank).assembled) {}

template <class R>
void PartialSums<R>::run(Space const& space, Comm const& comm, FunctionRef<void(Patch const&, Block<R> const&)> compute,
                         Block<R> const& y) const {
  Tiling const slabs = schedule_.slabs();
  bool const replicated = schedule_.partition() == Conv3dPartition::input_channels;
  Transfer scatter;
  Transfer gather;
  // In round i, slab i is computed while slab i - 1 is scattered and slab i - 2 gathered.
  auto const exists = [&](Index slab) { return 0 <= slab && slab < slabs.count(); };
  for (Index i = 0; i < slabs.count() + 2; ++i) {
    R* const partial = partials_.data() + i % 2 * (partials_.size() / 2);
    if (exists(i) && partial != nullptr) compute(slabs[i], channels_first_block(partial, slabs[i]));
    if (replicated && exists(i - 2)) {
      gather.wait();
      place(space, slabs[i - 2], y);
    }
    if (exists(i - 1)) {
      scatter.wait();
      Index const positions = slabs[i - 1].size();
      Range const own = schedule_.summed_by(rank_, positions);
      add_parts(space, incoming_.data(), schedule_.contributors(), own.size(),
                sums_.data() + (replicated ? own.begin : 0));
      if (replicated) {
        gather = start_gather(space, comm, positions);
      } else {
        place(space, slabs[i - 1], y);
      }
    }
    if (exists(i)) scatter = start_scatter(space, comm, partial, slabs[i].size());
  }
}

template <class R>
Transfer PartialSums<R>::start_scatter(Space const& space, Comm const& comm, R const* partial, Index positions) const {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  Index const own = schedule_.summed_by(rank_, positions).size();
  for (int peer = 0; peer < comm.size(); ++peer) {
    Range const theirs = schedule_.summed_by(peer, positions);
    if (partial != nullptr) sends.emplace_back(peer, partial + theirs.begin, theirs.size());
    if (schedule_.shard(peer).empty()) continue;
    receives.emplace_back(peer, incoming_.data() + static_cast<Index>(receives.size()) * own, own);
  }
  return comm.start(space, sends, receives);
}

template <class R>
Transfer PartialSums<R>::start_gather(Space const& space, Comm const& comm, Index positions) const {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  Range const own = schedule_.summed_by(rank_, positions);
  for (int peer = 0; peer < comm.size(); ++peer) {
    if (peer == rank_) continue;
    Range const theirs = schedule_.summed_by(peer, positions);
    sends.emplace_back(peer, sums_.data() + own.begin, own.size());
    receives.emplace_back(peer, sums_.data() + theirs.begin, theirs.size());
  }
  return comm.start(space, sends, receives);
}

template <class R>
void PartialSums<R>::place(Space const& space, Patch const& slab, Block<R> const& y) const {
  if (kernel_ == Kernel::team) return team_place(space, sums_.data(), bias_.size(), slab, bias_.data(), y);
  Block<R const> const sums = channels_first_block<R const>(sums_.data(), slab);
  Tiling const items(slab, {1, slab.sides[0].size(), slab.sides[1].size(), slab.sides[2].size()});
  host_for("shardops::conv3d::place", bias_.size() * items.count(), [&](Index task, int /*worker*/) {
    Index const channel = task / items.count();
    Patch const item = items[task % items.count()];
    write_results<R>({sums.at(channel, position_in(item, 0)), 0, sums.frame_stride, sums.row_stride},
                     {channel, channel + 1}, item, bias_.data(), y);
  });
}

template class PartialSums<float>;
template class PartialSums<double>;

}  // namespace shardops::conv3d
