#include "shardops/ops/disco/dist/halo.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/device/copies.hpp"

namespace shardops::disco {

template <class T>
Halo<T>::Halo(Space const& space, HaloPlan const& plan, Index planes, Kernel form)
    : form_(form),
      polar_{to_device(space, "shardops::disco::packing", plan.polar.packing), plan.polar.sends, plan.polar.receives},
      azimuth_{to_device(space, "shardops::disco::packing", plan.azimuth.packing), plan.azimuth.sends,
               plan.azimuth.receives},
      outgoing_("shardops::disco::outgoing", planes * plan.sizes.outgoing()),
      received_("shardops::disco::halo", planes * plan.sizes.received) {}

template <class T>
void Halo<T>::travel(Space const& space, Comm const& comm, Round const& round, Planes<T> const& planes) const {
  if (form_ == Kernel::team) {
    copy_runs<T>(space, view_of(round.packing), planes, {0, planes.count()}, view_of(outgoing_));
  } else if (!round.sends.empty()) {
    host_for("shardops::disco::pack", planes.count(), [&](Index plane, int /*worker*/) {
      std::for_each_n(round.packing.data(), round.packing.size(), [&](Run const& run) {
        std::copy_n(&planes(run, plane, 0), run.count, outgoing_.data() + run.to.index(plane, planes.count()));
      });
    });
  }
  std::vector<Send> sends;
  std::vector<Receive> receives;
  sends.reserve(round.sends.size());
  receives.reserve(round.receives.size());
  for (auto const& [peer, place] : round.sends) {
    sends.emplace_back(peer, outgoing_.data() + place.index(0, planes.count()), place.points * planes.count());
  }
  for (auto const& [peer, place] : round.receives) {
    receives.emplace_back(peer, received_.data() + place.index(0, planes.count()), place.points * planes.count());
  }
  comm.exchange(space, sends, receives);
}

template <class T>
Planes<T> Halo<T>::exchange(Space const& space, Mesh const& mesh, In<T, 2> x) const {
  Planes<T> result{x, view_of(received_)};
  travel(space, mesh.polar, polar_, result);
  travel(space, mesh.azimuth, azimuth_, result);
  return result;
}

template class Halo<float>;
template class Halo<double>;
template class Halo<bfloat16>;

}  // namespace shardops::disco
