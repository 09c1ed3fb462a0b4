#include "shardops/ops/conv3d/plan/gradient_sums.hpp"

#include <algorithm>
#include <set>

#include "shardops/comm/rank_sum.hpp"

namespace shardops::conv3d {

std::vector<SharedChannels> shared_channels(std::vector<Range> const& held, int rank) {
  if (held.empty()) return {};
  std::set<Index> edges;
  for (Range const other : held) {
    if (Range const both = intersect(other, held[rank]); !both.empty()) edges.insert({both.begin, both.end});
  }
  std::vector<SharedChannels> shared;
  for (auto edge = edges.begin(); edge != edges.end() && std::next(edge) != edges.end(); ++edge) {
    SharedChannels part{{*edge, *std::next(edge)}, {}};
    for (int other = 0; other < static_cast<int>(held.size()); ++other) {
      if (held[other].contains(*edge)) part.ranks.push_back(other);
    }
    if (part.ranks.size() > 1) shared.push_back(std::move(part));
  }
  std::stable_partition(shared.begin(), shared.end(),
                        [](SharedChannels const& part) { return part.ranks[0] % 2 == 0; });
  return shared;
}

bool sums_weights(std::vector<Conv3dReplica> const& replicas) {
  return replicas.size() > 1 || (replicas[0].ranks > 1 && !splits_channels(replicas[0].partition));
}

Cost gradient_sums_cost(Decomposition const& decomposition, int rank, std::vector<Range> const& held,
                        bool has_weight_sum, int world_rank, int world_size) {
  Geometry const& whole = decomposition.whole();
  Element const element = real_of(decomposition.operand());
  Cost cost;
  if (has_weight_sum) {
    Index const values = whole.weights() + whole.groups * whole.outputs;
    cost = rank_sum_cost(values, world_size, world_rank, element);
    cost.workspace_bytes += real(values * size_of(element));
  }
  if (held.empty()) return cost;
  Index const positions = whole.axes[0].input * whole.axes[1].input * whole.axes[2].input;
  cost.workspace_bytes +=
      rank_sum_cost(held[rank].size() * positions, decomposition.ranks(), 0, element).workspace_bytes;
  for (auto const& [channels, ranks] : shared_channels(held, rank)) {
    Index const place = std::find(ranks.begin(), ranks.end(), rank) - ranks.begin();
    cost.sent_bytes +=
        real(whole.batch) *
        rank_sum_cost(channels.size() * positions, static_cast<Index>(ranks.size()), place, element).sent_bytes;
  }
  return cost;
}

}  // namespace shardops::conv3d
