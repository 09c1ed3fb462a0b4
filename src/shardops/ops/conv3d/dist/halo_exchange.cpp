#include "shardops/ops/conv3d/dist/halo_exchange.hpp"

#include "shardops/exec/copy.hpp"

namespace shardops::conv3d {

template <class T>
HaloExchange<T>::HaloExchange(BlockGrid const& blocks, int first_rank, int rank)
    : blocks_(blocks),
      first_rank_(first_rank),
      rank_(rank),
      outgoing_("shardops::conv3d::outgoing_halos", blocks.buffers(rank).outgoing),
      incoming_("shardops::conv3d::incoming_halos", blocks.buffers(rank).incoming),
      assembled_("shardops::conv3d::halos", blocks.buffers(rank).assembled) {}

template <class T>
HaloedInput<T> HaloExchange<T>::fetch(Space const& space, Comm const& comm, Subtensor<T const> const& own,
                                      Index round) const {
  Range const channels{0, blocks_.channels()};
  auto const copy_overlap = [&](T* to, Patch const& to_patch, T const* from, Patch const& from_patch) {
    Box const to_box = to_patch.box(channels);
    Box const from_box = from_patch.box(channels);
    copy_box(space, to, to_box, from, from_box, intersect(to_box, from_box), sizeof(T));
  };
  Patch const held = blocks_.input_patch(rank_);

  std::vector<Send> sends;
  T* next = outgoing_.data();
  for (Halo const& halo : blocks_.halos_sent(rank_, round)) {
    Index const count = channels.size() * halo.patch.size();
    copy_overlap(next, halo.patch, own.view.data(), held);
    sends.emplace_back(first_rank_ + halo.peer, next, count);
    next += count;
  }
  std::vector<Halo> const received = blocks_.halos_received(rank_, round);
  std::vector<Receive> receives;
  next = incoming_.data();
  for (Halo const& halo : received) {
    Index const count = channels.size() * halo.patch.size();
    receives.emplace_back(first_rank_ + halo.peer, next, count);
    next += count;
  }
  comm.exchange(space, sends, receives);
  if (received.empty()) return {own};

  auto const assemble = [&](T* to, Patch const& patch) {
    copy_overlap(to, patch, own.view.data(), held);
    for (std::size_t i = 0; i < received.size(); ++i) {
      copy_overlap(to, patch, static_cast<T const*>(receives[i].data), received[i].patch);
    }
    return subtensor<T const>(to, channels.size(), patch);
  };
  Patch const needed = blocks_.needed(rank_, round);
  int const axis = blocks_.lone_axis();
  if (axis < 0) return {assemble(assembled_.data(), needed)};
  Patch before = needed;
  Patch after = needed;
  before.sides[axis] = intersect(needed.sides[axis], {0, held.sides[axis].begin});
  after.sides[axis] = intersect(needed.sides[axis], {held.sides[axis].end, needed.sides[axis].end});
  return {own, axis, assemble(assembled_.data(), before),
          assemble(assembled_.data() + channels.size() * before.size(), after)};
}

template class HaloExchange<float>;
template class HaloExchange<double>;
template class HaloExchange<bfloat16>;

}  // namespace shardops::conv3d
