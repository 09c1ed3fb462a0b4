#include "shardops/ops/conv3d/plan/replicas.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "shardops/core/error.hpp"

namespace shardops {
namespace conv3d {
namespace {

using Partition = Conv3dPartition;

/// The fastest of the replicas that it is offered; the first of equals.
struct Fastest {
  void offer(Geometry const& geometry, Conv3dReplica const& other, double handicap = 1) {
    double const other_time = estimate_time(geometry, other);
    if (handicap * other_time >= score) return;
    *this = {other, other_time, handicap * other_time};
  }

  Conv3dReplica replica;
  double time = 0;
  double score = std::numeric_limits<double>::infinity();
};

/// Visits, from the largest down, each count of parts up to `side` that leaves another number of `ranks` to a part.
template <class Visit>
void for_each_count(int ranks, Index side, Visit const& visit) {
  for (auto parts = static_cast<int>(lesser<Index>(ranks, side)); parts > 0; parts = ranks / (ranks / parts + 1)) {
    visit(parts);
  }
}

Fastest fastest_by_space(Geometry const& geometry, Index samples, int ranks) {
  // The estimate does not see that several axes take many more messages than one.
  constexpr double handicap_of_blocks = 1.1;
  Fastest fastest;
  for (Partition const partition : {Partition::frames, Partition::rows, Partition::columns}) {
    fastest.offer(geometry, {ranks, samples, partition});
  }
  auto const& axes = geometry.axes;
  for_each_count(ranks, axes[0].output, [&](int frames) {
    for_each_count(ranks / frames, axes[1].output, [&](int rows) {
      auto const columns = static_cast<int>(lesser<Index>(ranks / frames / rows, axes[2].output));
      int const used = frames * rows * columns;
      if (used == std::max({frames, rows, columns})) return;
      fastest.offer(geometry, {used, samples, Partition::blocks, {frames, rows, columns}}, handicap_of_blocks);
    });
  });
  return fastest;
}

Fastest fastest_replica(Geometry geometry, Index samples, int ranks) {
  geometry.batch = samples;
  Fastest fastest = fastest_by_space(geometry, samples, ranks);
  if (ranks == 1) return fastest;
  fastest.offer(geometry, {ranks, samples, Partition::output_channels});
  if (channel_slices(geometry) <= most_channel_slices) {
    fastest.offer(geometry, {ranks, samples, Partition::input_channels_scattered});
  }
  return fastest;
}

/// Samples and ranks, each dealt out evenly to `count` replicas.
class Deal {
 public:
  Deal(Geometry const& geometry, int ranks, int count) : samples_(geometry.batch), ranks_(ranks), count_(count) {
    for (Index const i : {Index{0}, samples_ % count, Index{ranks % count}}) {
      Fastest const fastest = fastest_replica(geometry, share(i).first, share(i).second);
      kinds_[share(i)] = fastest.replica;
      time_ = greater(time_, fastest.time);
    }
  }

  double time() const { return time_; }

  std::vector<Conv3dReplica> replicas() const {
    std::vector<Conv3dReplica> replicas;
    int unused = ranks_;
    for (int i = 0; i < count_; ++i) unused -= replicas.emplace_back(kinds_.at(share(i))).ranks;
    replicas.resize(replicas.size() + unused);
    return replicas;
  }

 private:
  std::pair<Index, int> share(Index i) const {
    return {even_part(samples_, count_, i).size(), static_cast<int>(even_part(ranks_, count_, i).size())};
  }

  Index samples_;
  int ranks_;
  int count_;
  std::map<std::pair<Index, int>, Conv3dReplica> kinds_;
  double time_ = 0;
};

void require_ranks(int ranks) {
  if (ranks < 1) throw InputError("ranks", "ranks = " + std::to_string(ranks) + ": it must be at least 1");
}

}  // namespace

Index channel_slices(Geometry const& geometry) {
  return geometry.groups > 1 && geometry.inputs > 1 ? geometry.batch * geometry.groups : 1;
}

std::vector<Conv3dReplica> replicas_by_batch(Geometry const& geometry, int ranks) {
  std::vector<Conv3dReplica> replicas(ranks);
  for (int rank = 0; rank < ranks; ++rank) replicas[rank].samples = even_part(geometry.batch, ranks, rank).size();
  return replicas;
}

std::vector<Conv3dReplica> replicas_by_space(Geometry const& geometry, int ranks) {
  std::vector<Conv3dReplica> replicas{fastest_by_space(geometry, geometry.batch, ranks).replica};
  replicas.resize(1 + ranks - replicas[0].ranks);
  return replicas;
}

std::vector<Conv3dReplica> cheapest_replicas(Geometry const& geometry, int ranks) {
  // As many replicas as there can be send the least. Fewer may share out the work more evenly, but must save this much.
  constexpr double least_share_saved = 0.15;
  constexpr double least_time_saved = 1e9;
  auto const most = static_cast<int>(clamped<Index>(geometry.batch, 1, ranks));
  Deal best(geometry, ranks, most);
  if (geometry.batch % most == 0 && ranks % most == 0) return best.replicas();
  double to_beat = best.time() - greater(least_share_saved * best.time(), least_time_saved);
  for (int count = most - 1; count > 0; --count) {
    if (geometry.batch % count != 0 && ranks % count != 0) continue;
    Deal other(geometry, ranks, count);
    if (other.time() >= to_beat) continue;
    to_beat = other.time();
    best = std::move(other);
  }
  return best.replicas();
}

EvenReplicas::EvenReplicas(Geometry whole, std::vector<Conv3dReplica> replicas, Element operand,
                           Conv3dOptions const& options)
    : replicas_(std::move(replicas)) {
  Start start{0, 0, nullptr};
  for (Conv3dReplica const& replica : replicas_) {
    std::tuple const key(replica.ranks, replica.samples, replica.partition, replica.grid);
    whole.batch = replica.samples;
    auto kind = kinds_.find(key);
    if (kind == kinds_.end()) kind = kinds_.try_emplace(key, whole, even_split(whole, replica), operand, options).first;
    start.decomposition = &kind->second;
    starts_.push_back(start);
    start.rank += replica.ranks;
    start.sample += replica.samples;
  }
}

EvenReplicas::Place EvenReplicas::place_of(int rank) const {
  Start const& start = *std::prev(
      std::partition_point(starts_.begin(), starts_.end(), [&](Start const& each) { return each.rank <= rank; }));
  return {*start.decomposition, rank - start.rank, {start.sample, start.sample + start.decomposition->whole().batch}};
}

}  // namespace conv3d

Conv3dPartition cheapest_conv3d_partition(Shape const& x, Shape const& weight, Conv3dOptions const& options,
                                          int ranks) {
  using P = Conv3dPartition;
  conv3d::require_ranks(ranks);
  conv3d::Geometry const geometry = conv3d::geometry_of(x, weight, options);
  if (ranks == 1) return P::frames;
  conv3d::Fastest fastest;
  for (P const partition : {P::frames, P::rows, P::columns, P::output_channels, P::input_channels_scattered}) {
    fastest.offer(geometry, {ranks, geometry.batch, partition});
  }
  return fastest.replica.partition;
}

std::vector<Conv3dReplica> cheapest_conv3d_replicas(Shape const& x, Shape const& weight, Conv3dOptions const& options,
                                                    int ranks) {
  conv3d::require_ranks(ranks);
  return conv3d::cheapest_replicas(conv3d::geometry_of(x, weight, options), ranks);
}

}  // namespace shardops
