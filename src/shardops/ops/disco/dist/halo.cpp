#include "shardops/ops/disco/dist/halo.hpp"

#include <algorithm>

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/device/copies.hpp"

namespace shardops::disco {

template <class T>
Halo<T>::Leg::Leg(Exchange const& exchange)
    : packing(to_device("shardops::disco::packing", exchange.packing)),
      sends(exchange.sends),
      receives(exchange.receives) {}

template <class T>
Halo<T>::Halo(HaloPlan const& plan, Schedule const& schedule)
    : kernel_(schedule.kernel),
      polar_(plan.polar),
      azimuth_(plan.azimuth),
      outgoing_("shardops::disco::outgoing", schedule.pass.planes() * plan.sizes.outgoing()),
      received_("shardops::disco::halo", schedule.pass.planes() * plan.sizes.received) {}

template <class T>
void Halo<T>::travel(Space const& space, Comm const& comm, Leg const& leg, Planes<T> const& planes) const {
  if (kernel_ == Kernel::team) {
    copy_runs(space, leg.packing.data(), leg.packing.size(), planes, outgoing_.data());
  } else if (!leg.sends.empty()) {
    host_for("shardops::disco::pack", planes.count, [&](Index plane, int /*worker*/) {
      std::for_each_n(leg.packing.data(), leg.packing.size(), [&](Run const& run) {
        std::copy_n(planes.source(run, plane), run.count, outgoing_.data() + run.to.index(plane, planes.count));
      });
    });
  }
  std::vector<Send> sends;
  std::vector<Receive> receives;
  sends.reserve(leg.sends.size());
  receives.reserve(leg.receives.size());
  for (auto const& [peer, place] : leg.sends) {
    sends.emplace_back(peer, outgoing_.data() + place.index(0, planes.count), place.points * planes.count);
  }
  for (auto const& [peer, place] : leg.receives) {
    receives.emplace_back(peer, received_.data() + place.index(0, planes.count), place.points * planes.count);
  }
  comm.exchange(space, sends, receives);
}

template <class T>
Planes<T> Halo<T>::exchange(Space const& space, Mesh const& mesh, T const* x, Index planes) const {
  Planes<T> const result{x, received_.data(), planes};
  travel(space, mesh.polar, polar_, result);
  travel(space, mesh.azimuth, azimuth_, result);
  return result;
}

template class Halo<float>;
template class Halo<double>;
template class Halo<bfloat16>;

}  // namespace shardops::disco
