#pragma once

#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/ops/disco/dist/mesh.hpp"
#include "shardops/ops/disco/operands.hpp"

namespace shardops::disco {

/// Carries out a HaloPlan.
template <class T>
class Halo {
 public:
  /// For passes of up to `planes` planes.
  Halo(Space const& space, HaloPlan const& plan, Index planes, Kernel form);

  /// Collective. The result holds until the next call.
  Planes<T> exchange(Space const& space, Mesh const& mesh, In<T, 2> x) const;

 private:
  struct Round {
    Buffer<Run> packing;
    std::vector<Exchange::Message> sends;
    std::vector<Exchange::Message> receives;
  };

  void travel(Space const& space, Comm const& comm, Round const& round, Planes<T> const& planes) const;

  Kernel form_;
  Round polar_;
  Round azimuth_;
  Buffer<T> outgoing_;
  Buffer<T> received_;
};

}  // namespace shardops::disco
