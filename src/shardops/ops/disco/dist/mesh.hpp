#pragma once

#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/disco/plan/given_psi.hpp"

namespace shardops::disco {

/// A polar by azimuth grid of ranks. Every call is collective over all of it.
struct Mesh {
  Comm polar;
  Comm azimuth;

  /// As those of a Group.
  void agree(FunctionRef<void()> work) const;
  void require_same(std::string const& key, std::vector<Index> const& values) const;
  Index min(Index value) const { return azimuth.min(polar.min(value)); }

  /// From every rank's shards. Throws InputError unless they tile the two grids.
  Split split(DiscoShards const& shards) const;

  /// Sends entries, which are sorted by output row, to the polar ranks that make their rows.
  std::vector<Nonzero> route(Space const& space, Split const& split, std::vector<Nonzero> entries) const;

  /// For each polar rank, which of this one's rows it reads.
  std::vector<std::vector<Index>> readers(Space const& space, Split const& split, Reach const& reach) const;
};

}  // namespace shardops::disco
