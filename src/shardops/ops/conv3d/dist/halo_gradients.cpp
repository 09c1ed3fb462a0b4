#include "shardops/ops/conv3d/dist/halo_gradients.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"

namespace shardops::conv3d {

template <class R>
void add_halo(Space const& space, Strided<R const, 5> halo, Strided<R, 5> own) {
  for_each(
      space, "shardops::conv3d::add_halo", grid_of(own),
      KOKKOS_LAMBDA(Index b, Index c, Index t, Index h, Index w) { own(b, c, t, h, w) += halo(b, c, t, h, w); });
}

template <class R>
HaloGradients<R>::HaloGradients(BlockGrid const& blocks, int first_rank, int rank)
    : blocks_(blocks),
      first_rank_(first_rank),
      rank_(rank),
      outgoing_("shardops::conv3d::outgoing_gradients", blocks.buffers(rank).incoming),
      incoming_("shardops::conv3d::incoming_gradients", blocks.buffers(rank).outgoing) {}

template <class R>
Transfer HaloGradients<R>::start(Space const& space, Comm const& comm, Index round,
                                 FunctionRef<void(Patch const&, Subtensor<R> const&)> compute) const {
  std::vector<Send> sends;
  R* next = outgoing_.data();
  for (Halo const& halo : blocks_.halos_received(rank_, round)) {
    Index const count = blocks_.channels() * halo.patch.size();
    zero_bytes(space, next, count * Index{sizeof(R)});
    compute(halo.patch, subtensor(next, blocks_.channels(), halo.patch));
    sends.emplace_back(first_rank_ + halo.peer, next, count);
    next += count;
  }
  std::vector<Receive> receives;
  next = incoming_.data();
  for (Halo const& halo : blocks_.halos_sent(rank_, round)) {
    receives.emplace_back(first_rank_ + halo.peer, next, blocks_.channels() * halo.patch.size());
    next += blocks_.channels() * halo.patch.size();
  }
  return comm.start(space, sends, receives);
}

template <class R>
void HaloGradients<R>::add_to(Space const& space, Subtensor<R> const& own, Index round) const {
  R const* next = incoming_.data();
  for (Halo const& halo : blocks_.halos_sent(rank_, round)) {
    add_halo<R>(space, subtensor(next, blocks_.channels(), halo.patch).view, own.part(halo.patch).view);
    next += blocks_.channels() * halo.patch.size();
  }
}

template class HaloGradients<float>;
template class HaloGradients<double>;

}  // namespace shardops::conv3d
