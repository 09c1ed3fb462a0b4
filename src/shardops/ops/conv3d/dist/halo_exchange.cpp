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
void HaloExchange<T>::copy_overlap(Space const& space, T* to, Patch const& to_patch, T const* from,
                                   Patch const& from_patch) const {
  Box const to_box = to_patch.box({0, blocks_.channels()});
  Box const from_box = from_patch.box({0, blocks_.channels()});
  copy_box(space, to, to_box, from, from_box, intersect(to_box, from_box), sizeof(T));
}

template <class T>
Transfer HaloExchange<T>::start(Space const& space, Comm const& comm, Subtensor<T const> const& own,
                                Index round) const {
  std::vector<Send> sends;
  T* next = outgoing_.data();
  for (Halo const& halo : blocks_.halos_sent(rank_, round)) {
    Index const count = blocks_.channels() * halo.patch.size();
    copy_overlap(space, next, halo.patch, own.view.data(), blocks_.input_patch(rank_));
    sends.emplace_back(first_rank_ + halo.peer, next, count);
    next += count;
  }
  std::vector<Receive> receives;
  next = incoming_.data();
  for (Halo const& halo : blocks_.halos_received(rank_, round)) {
    Index const count = blocks_.channels() * halo.patch.size();
    receives.emplace_back(first_rank_ + halo.peer, next, count);
    next += count;
  }
  return comm.start(space, sends, receives);
}

template <class T>
HaloedInput<T> HaloExchange<T>::assemble(Space const& space, Subtensor<T const> const& own, Index round) const {
  std::vector<Halo> const received = blocks_.halos_received(rank_, round);
  if (received.empty()) return {own};
  Index const channels = blocks_.channels();
  Patch const held = blocks_.input_patch(rank_);
  auto const fill = [&](T* to, Patch const& patch) {
    copy_overlap(space, to, patch, own.view.data(), held);
    T const* next = incoming_.data();
    for (Halo const& halo : received) {
      copy_overlap(space, to, patch, next, halo.patch);
      next += channels * halo.patch.size();
    }
    return subtensor<T const>(to, channels, patch);
  };
  Patch const needed = blocks_.needed(rank_, round);
  int const axis = blocks_.lone_axis();
  if (axis < 0) return {fill(assembled_.data(), needed)};
  Patch before = needed;
  Patch after = needed;
  before.sides[axis] = intersect(needed.sides[axis], {0, held.sides[axis].begin});
  after.sides[axis] = intersect(needed.sides[axis], {held.sides[axis].end, needed.sides[axis].end});
  return {own, axis, fill(assembled_.data(), before), fill(assembled_.data() + channels * before.size(), after)};
}

template class HaloExchange<float>;
template class HaloExchange<double>;
template class HaloExchange<bfloat16>;

}  // namespace shardops::conv3d
