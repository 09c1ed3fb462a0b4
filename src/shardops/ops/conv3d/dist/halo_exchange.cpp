#include "shardops/ops/conv3d/dist/halo_exchange.hpp"

#include "shardops/exec/copy.hpp"

namespace shardops::conv3d {

template <class T>
HaloExchange<T>::HaloExchange(Schedule const& schedule, int rank)
    : geometry_(schedule.whole()),
      axis_(split_axis(schedule.partition())),
      needed_(schedule.needed_rows(rank)),
      sent_(schedule.halos_sent(rank)),
      received_(schedule.halos_received(rank)),
      outgoing_("shardops::conv3d::outgoing_halos", schedule.buffers(rank).outgoing),
      incoming_("shardops::conv3d::incoming_halos", schedule.buffers(rank).incoming),
      halos_("shardops::conv3d::halos", schedule.buffers(rank).assembled) {}

template <class T>
Source<T> HaloExchange<T>::fetch(Space const& space, Comm const& comm, Block<T const> const& own,
                                 Patch const& slab) const {
  Range const channels{0, geometry_.groups * geometry_.inputs};
  auto const patch_with = [&](Range rows) {
    Patch patch = slab;
    for (int axis = 0; axis < 3; ++axis)
      patch.sides[axis] = axis == axis_ ? rows : geometry_.needed(axis, slab.sides[axis]);
    return patch;
  };

  std::vector<Send> sends;
  T* next = outgoing_.data();
  for (Halo const& halo : sent_) {
    Box const box = patch_with(halo.rows).box(channels);
    copy_box(space, next, box, own.data, own.held.box(channels), box, sizeof(T));
    sends.emplace_back(halo.peer, next, volume(box));
    next += volume(box);
  }
  std::vector<Receive> receives;
  next = incoming_.data();
  for (Halo const& halo : received_) {
    Index const count = channels.size() * patch_with(halo.rows).size();
    receives.emplace_back(halo.peer, next, count);
    next += count;
  }
  comm.exchange(space, sends, receives);

  Range const kept = own.held.sides[axis_];
  Patch const before = patch_with(intersect(needed_, {0, kept.begin}));
  Patch const after = patch_with(intersect(needed_, {kept.end, needed_.end}));
  T* const after_data = halos_.data() + channels.size() * before.size();
  for (std::size_t i = 0; i < received_.size(); ++i) {
    bool const is_before = received_[i].rows.begin < kept.begin;
    Box const box = patch_with(received_[i].rows).box(channels);
    copy_box(space, is_before ? halos_.data() : after_data, (is_before ? before : after).box(channels),
             receives[i].data, box, box, sizeof(T));
  }
  return {own, axis_, block_of<T const>(halos_.data(), channels.size(), before),
          block_of<T const>(after_data, channels.size(), after)};
}

template class HaloExchange<float>;
template class HaloExchange<double>;
template class HaloExchange<bfloat16>;

}  // namespace shardops::conv3d
