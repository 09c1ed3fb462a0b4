#include "shardops/ops/disco/dist/halo_gradients.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/ops/disco/device/copies.hpp"

namespace shardops::disco {
namespace {

Index points_in(std::vector<Exchange::Message> const& messages) {
  return messages.empty() ? 0 : messages.back().place.before + messages.back().place.points;
}

}  // namespace

template <class R>
ReturnedHalos<R>::ReturnedHalos(Space const& space, Exchange const& exchange, Index planes)
    : sent_(exchange.sends),
      received_(exchange.receives),
      to_halos_(runs_of(space, exchange, true)),
      to_own_(runs_of(space, exchange, false)),
      incoming_("shardops::disco::incoming_gradients", planes * points_in(sent_)) {}

template <class R>
typename ReturnedHalos<R>::Runs ReturnedHalos<R>::runs_of(Space const& space, Exchange const& exchange, bool received) {
  std::vector<Run> runs;
  std::vector<Range> of_message;
  for (Run const& run : exchange.packing) {
    if (run.received != received) continue;
    auto const number = static_cast<Index>(runs.size());
    if (runs.empty() || runs.back().to.before != run.to.before) of_message.push_back({number, number});
    runs.push_back(run);
    ++of_message.back().end;
  }
  return {to_device(space, "shardops::disco::unpacking", runs), of_message};
}

template <class R>
Transfer ReturnedHalos<R>::start(Space const& space, Comm const& comm, In<R, 1> halos, Index planes) const {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  sends.reserve(received_.size());
  receives.reserve(sent_.size());
  for (auto const& [peer, place] : received_)
    sends.emplace_back(peer, halos.data() + place.index(0, planes), place.points * planes);
  for (auto const& [peer, place] : sent_)
    receives.emplace_back(peer, incoming_.data() + place.index(0, planes), place.points * planes);
  return comm.start(space, sends, receives);
}

template <class R>
void ReturnedHalos<R>::add(Space const& space, Runs const& runs, Out<R, 1> to, Index planes) const {
  for (Range const message : runs.of_message) {
    return_runs<R>(space, view_of(runs.all.data() + message.begin, message.size()), view_of(incoming_), planes, to,
                   true);
  }
}

template class ReturnedHalos<float>;
template class ReturnedHalos<double>;

}  // namespace shardops::disco
