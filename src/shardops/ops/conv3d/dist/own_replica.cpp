#include "shardops/ops/conv3d/dist/own_replica.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops::conv3d {
namespace {

void require_same_options(Group const& group, Conv3dOptions const& options) {
  auto const listed = [](std::array<Index, 3> const& triple) { return Shape(triple.begin(), triple.end()); };
  group.require_same("stride", listed(options.stride));
  group.require_same("padding", listed(options.padding));
  group.require_same("dilation", listed(options.dilation));
  group.require_same("[groups, padding_mode, causal, algorithm, workspace_bytes, activation, gradients]",
                     Shape{options.groups, static_cast<Index>(options.padding_mode), options.causal ? 1 : 0,
                           static_cast<Index>(options.algorithm), options.workspace_bytes,
                           static_cast<Index>(options.activation), options.gradients ? 1 : 0});
}

/// What can be checked of a shard before the whole is known.
void require_shard(Shape const& x, Index groups) {
  if (x.size() != 5 || *std::min_element(x.begin(), x.end()) < 0) {
    throw InputError("x", "x has the shape " + to_string(x) + " on a rank, but must be [B, C, T, H, W]");
  }
  if (groups < 1) throw InputError("groups", fmt::format("groups = {}: it must be at least 1", groups));
}

void require_replicas(Group const& group, std::vector<Conv3dReplica> const& replicas) {
  Shape listed;
  for (auto const& [ranks, samples, partition, parts] : replicas) {
    listed.insert(listed.end(), {ranks, samples, static_cast<Index>(partition), parts[0], parts[1], parts[2]});
  }
  group.require_same("replicas", listed);
  Index all_ranks = 0;
  Index all_samples = 0;
  for (Conv3dReplica const& replica : replicas) {
    std::array<int, 3> const parts = blocks_of(replica);
    bool const has_a_block_each =
        *std::min_element(parts.begin(), parts.end()) > 0 && real(parts[0]) * parts[1] * parts[2] == replica.ranks;
    if (replica.ranks < 1 || replica.samples < 0) {
      throw InputError("replicas", fmt::format("a replica has {} ranks and {} samples, but needs at least 1 and 0",
                                               replica.ranks, replica.samples));
    }
    if (!splits_channels(replica.partition) && !has_a_block_each) {
      throw InputError(
          "replicas",
          fmt::format(
              "a replica of {} ranks has {} blocks: give it the partition `blocks`, and a grid with one for each rank",
              replica.ranks, fmt::join(parts, " x ")));
    }
    all_ranks += replica.ranks;
    all_samples = checked_sum(all_samples, replica.samples);
  }
  if (all_ranks == group.size()) return;
  throw InputError("replicas", fmt::format("the replicas have {} ranks, but the Comm has {}", all_ranks, group.size()));
}

/// A rank's sides of x along T, H and W, and of weight along its two axes of channels.
using ShardSides = std::array<Index, 5>;

/// Completes `own`, which has this rank's shapes. `rank` and `sides` count from the replica's first rank.
void piece_together(OwnReplica& own, Conv3dReplica const& replica, int rank, ShardSides const* sides, Index groups) {
  auto const parts_along = [&](int side, int count, int step) {
    std::vector<Index> sizes(count);
    for (int i = 0; i < count; ++i) sizes[i] = sides[i * step][side];
    return ranges_of(sizes);
  };
  Shape& x = own.x_shape;
  Shape& weight = own.weight_shape;
  if (x[0] != replica.samples) {
    throw InputError("x", fmt::format("x has {} samples on a rank, but the ranks that it works with have {}", x[0],
                                      replica.samples));
  }
  own.split.partition = replica.partition;
  if (splits_channels(replica.partition)) {
    int const axis = splits_input_channels(replica.partition) ? 1 : 0;
    if (axis == 1 && x[1] != checked_product(groups, weight[1])) {
      throw InputError("x", fmt::format("x has {} channels on a rank whose weight takes {} in each of groups = {}",
                                        x[1], weight[1], groups));
    }
    own.split.channels = parts_along(3 + axis, replica.ranks, 1);
    weight[axis] = own.split.channels.back().end;
    x[1] = checked_product(groups, weight[1]);
    return;
  }
  for (int axis = 2, step = 1; axis >= 0; --axis) {
    int const count = blocks_of(replica)[axis];
    std::vector<Range> const& parts = own.split.sides[axis] = parts_along(axis, count, step);
    if (Index const side = parts[rank / step % count].size(); x[2 + axis] != side) {
      throw InputError(
          "x",
          fmt::format("x has a side of {} along {} on a rank, but of {} on another with the same part of that axis",
                      x[2 + axis], "THW"[axis], side));
    }
    x[2 + axis] = parts.back().end;
    step *= count;
  }
}

}  // namespace

std::vector<Conv3dReplica> replicas_of(Group const& group, Conv3dPartition partition, Shape const& x) {
  group.require_same("partition", Shape{static_cast<Index>(partition)});
  std::vector<Index> const samples = group.all_gather(x.empty() ? Index{0} : x[0]);
  if (partition != Conv3dPartition::batch) return {{group.size(), samples[0], partition}};
  std::vector<Conv3dReplica> replicas(samples.size());
  for (std::size_t rank = 0; rank < samples.size(); ++rank) replicas[rank].samples = samples[rank];
  return replicas;
}

OwnReplica find_own_replica(Group const& group, std::vector<Conv3dReplica> const& replicas, Shape const& x,
                            Shape const& weight, Conv3dOptions const& options) {
  require_same_options(group, options);
  group.agree([&] { require_shard(x, options.groups); });
  require_replicas(group, replicas);
  OwnReplica own{0, {}, x, weight, {}};
  auto replica = replicas.begin();
  for (; own.first_rank + replica->ranks <= group.rank(); ++replica) {
    own.first_rank += replica->ranks;
    own.samples.begin += replica->samples;
  }
  own.samples.end = own.samples.begin + replica->samples;
  std::vector<ShardSides> const sides = group.all_gather(ShardSides{x[2], x[3], x[4], weight[0], weight[1]});
  group.agree(
      [&] { piece_together(own, *replica, group.rank() - own.first_rank, &sides[own.first_rank], options.groups); });
  group.require_same("weight", own.weight_shape);
  group.require_same("a sample of x", Shape(own.x_shape.begin() + 1, own.x_shape.end()));
  return own;
}

}  // namespace shardops::conv3d
