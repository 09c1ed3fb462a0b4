#pragma once

#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/views.hpp"
#include "shardops/ops/disco/operands.hpp"
#include "shardops/ops/disco/plan/halo_plan.hpp"

namespace shardops::disco {

/// One of a HaloPlan's exchanges, backwards: the gradients of the messages return to their senders. Gradients of halos
/// lie as the messages received do. R is float or double.
template <class R>
class ReturnedHalos {
 public:
  /// For passes of up to `planes` planes.
  ReturnedHalos(Space const& space, Exchange const& exchange, Index planes);

  /// Collective.
  [[nodiscard]] Transfer start(Space const& space, Comm const& comm, In<R, 1> halos, Index planes) const;
  /// Once that is complete, these add what came for rows that the rank had itself received, and for its own x
  /// [planes, points]. They go in the order of the ranks.
  void add_to_halos(Space const& space, Out<R, 1> halos, Index planes) const { add(space, to_halos_, halos, planes); }
  void add_to_own(Space const& space, Out<R, 2> own) const {
    add(space, to_own_, reshaped(own, own.size()), side(own, 0));
  }

 private:
  /// No two runs of one message have a column in common.
  struct Runs {
    Buffer<Run> all;
    std::vector<Range> of_message;
  };

  static Runs runs_of(Space const& space, Exchange const& exchange, bool received);
  void add(Space const& space, Runs const& runs, Out<R, 1> to, Index planes) const;

  std::vector<Exchange::Message> sent_, received_;
  Runs to_halos_, to_own_;
  Buffer<R> incoming_;
};

}  // namespace shardops::disco
