#pragma once

#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/ops/disco/dist/mesh.hpp"
#include "shardops/ops/disco/stage.hpp"

namespace shardops::disco {

/// Carries out a HaloPlan.
template <class T>
class Halo {
 public:
  Halo(HaloPlan const& plan, Schedule const& schedule);

  /// Collective. The result holds until the next call.
  Planes<T> exchange(Space const& space, Mesh const& mesh, T const* x, Index planes) const;

 private:
  struct Leg {
    explicit Leg(Exchange const& exchange);

    Buffer<Run> packing;
    std::vector<Exchange::Message> sends;
    std::vector<Exchange::Message> receives;
  };

  void travel(Space const& space, Comm const& comm, Leg const& leg, Planes<T> const& planes) const;

  Kernel kernel_;
  Leg polar_;
  Leg azimuth_;
  Buffer<T> outgoing_;
  Buffer<T> received_;
};

}  // namespace shardops::disco
