#pragma once

#include "shardops/run/adapter.hpp"

namespace shardops::run {

/// Collective. This rank's shard of `to`, from the ranks' shards of `from`, of which `own` is one. Parts go straight to
/// the ranks that need them, in messages of up to `piece_elements`. A rank that has what it needs shares its memory.
Shard redistribute(Comm const& comm, Port const& from, Shard const& own, Port const& to,
                   Index piece_elements = Index{1} << 20);

/// The same in two parts, for tensors that move again and again. The first does not communicate. The second takes any
/// shard of `to`, and leaves alone those of its elements that no rank has.
Shard receiving_shard(Port const& from, Shard const& own, Port const& to, int rank);
void redistribute_into(Comm const& comm, Port const& from, Shard const& own, Port const& to, Shard const& result,
                       Index piece_elements = Index{1} << 20);

/// What redistribute will do on one rank.
struct Move {
  double received_bytes = 0;
  double buffer_bytes = 0;
  /// The size of the new shard, if it shares the memory of the old.
  double shared_bytes = 0;
};

Move forecast_move(Port const& from, Port const& to, int rank, Index piece_elements = Index{1} << 20);

}  // namespace shardops::run
