#pragma once

#include "shardops/comm/comm.hpp"
#include "shardops/ops/conv3d/plan/decomposition.hpp"

namespace shardops::conv3d {

/// Fetches the rows of x that a rank's outputs read and other ranks hold, from however many of them.
template <class T>
class HaloExchange {
 public:
  HaloExchange(Decomposition const& decomposition, int rank);

  /// Collective. Returns `own` with its halos for the outputs in `slab`. They last until the next call.
  HaloedInput<T> fetch(Space const& space, Comm const& comm, Subtensor<T const> const& own, Patch const& slab) const;

 private:
  Geometry geometry_;
  int axis_;
  Range needed_;
  std::vector<Halo> sent_;
  std::vector<Halo> received_;
  Buffer<T> outgoing_;
  Buffer<T> incoming_;
  Buffer<T> halos_;
};

}  // namespace shardops::conv3d
