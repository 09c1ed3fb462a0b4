#include "shardops/ops/conv3d/dist/halo_exchange.hpp"

#include "shardops/exec/copy.hpp"

namespace shardops::conv3d {

template <class T>
HaloExchange<T>::HaloExchange(Decomposition const& decomposition, int rank)
    : geometry_(decomposition.whole()),
      axis_(split_axis(decomposition.partition())),
      needed_(decomposition.needed_rows(rank)),
      sent_(decomposition.halos_sent(rank)),
      received_(decomposition.halos_received(rank)),
      outgoing_("shardops::conv3d::outgoing_halos", decomposition.buffers(rank).outgoing),
      incoming_("shardops::conv3d::incoming_halos", decomposition.buffers(rank).incoming),
      halos_("shardops::conv3d::halos", decomposition.buffers(rank).assembled) {}

template <class T>
HaloedInput<T> HaloExchange<T>::fetch(Space const& space, Comm const& comm, Subtensor<T const> const& own,
                                      Patch const& slab) const {
  Range const channels{0, geometry_.groups * geometry_.inputs};
  auto const patch_with = [&](Range rows) {
    Patch patch = slab;
    for (int axis = 0; axis < 3; ++axis)
      patch.sides[axis] = axis == axis_ ? rows : geometry_.needed(axis, slab.sides[axis]);
    return patch;
  };

  Box const own_box{{0, geometry_.batch}, channels, own.held(0), own.held(1), own.held(2)};
  std::vector<Send> sends;
  T* next = outgoing_.data();
  for (Halo const& halo : sent_) {
    Box const box = patch_with(halo.rows).box(channels);
    copy_box(space, next, box, own.view.data(), own_box, box, sizeof(T));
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

  Range const kept = own.held(axis_);
  Patch const before = patch_with(intersect(needed_, {0, kept.begin}));
  Patch const after = patch_with(intersect(needed_, {kept.end, needed_.end}));
  T* const after_data = halos_.data() + channels.size() * before.size();
  for (std::size_t i = 0; i < received_.size(); ++i) {
    bool const is_before = received_[i].rows.begin < kept.begin;
    Box const box = patch_with(received_[i].rows).box(channels);
    copy_box(space, is_before ? halos_.data() : after_data, (is_before ? before : after).box(channels),
             receives[i].data, box, box, sizeof(T));
  }
  return {own, axis_, subtensor<T const>(halos_.data(), channels.size(), before),
          subtensor<T const>(after_data, channels.size(), after)};
}

template class HaloExchange<float>;
template class HaloExchange<double>;
template class HaloExchange<bfloat16>;

}  // namespace shardops::conv3d
