#pragma once

#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/core/cost.hpp"
#include "shardops/exec/buffer.hpp"

namespace shardops {

/// Adds up some ranks' values in place, a bounded piece at a time: a reduce-scatter, and then an all-gather. Each value
/// is summed once, in float64 and in rank order, so all ranks get the same bits. R is float or double.
template <class R>
class RankSum {
 public:
  /// For up to so many values and ranks.
  RankSum(Index count, Index ranks);

  /// Collective among `ranks`, of which this is one. `also` may add more to the rank's share of the sums, before that
  /// goes to the others.
  void run(Space const& space, Comm const& comm, Range ranks, Out<R, 1> values,
           FunctionRef<void(Out<R, 1> share)> also = nothing_more) const;
  /// The same among any ranks, in rising order.
  void run(Space const& space, Comm const& comm, std::vector<int> const& ranks, Out<R, 1> values,
           FunctionRef<void(Out<R, 1> share)> also = nothing_more) const;

 private:
  static constexpr auto nothing_more = [](Out<R, 1> /*share*/) {};

  Buffer<R> incoming_;
};

/// For the rank that comes `place`th among `ranks`.
Cost rank_sum_cost(Index count, Index ranks, Index place, Element real);

}  // namespace shardops
