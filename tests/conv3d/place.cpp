#include "conv3d/place.hpp"

namespace shardops::test {

Place random_place(Convolution const& problem, Replicas const& replicas, int rank, Random& random) {
  Place own{};
  Index first = 0;
  for (Conv3dReplica const& replica : replicas) {
    Place place{{replica.partition, {}, {}}, rank, {first, first + replica.samples}, {}, {}};
    bool const is_own = 0 <= rank && rank < replica.ranks;
    if (conv3d::splits_channels(replica.partition)) {
      place.split.channels =
          random.parts(problem.weight_shape[replica.partition == Partition::output_channels ? 0 : 1], replica.ranks);
      if (is_own) place.channels = place.split.channels[rank];
    }
    for (int axis = 2, rest = rank; axis >= 0; --axis) {
      int const count = conv3d::blocks_of(replica)[axis];
      place.split.sides[axis] = random.parts(problem.x_shape[2 + axis], count);
      if (is_own) place.sides[axis] = place.split.sides[axis][rest % count];
      rest /= count;
    }
    if (is_own) own = place;
    rank -= replica.ranks;
    first += replica.samples;
  }
  return own;
}

Place random_place(Convolution const& problem, Partition partition, Random& random) {
  return random_place(problem, {{world().size(), problem.x_shape[0], partition}}, world().rank(), random);
}

ShardBoxes boxes_of(Convolution const& problem, Place const& place, bool only_own_groups) {
  Index const groups = problem.options.groups;
  Range const own = place.channels;
  Shape grouped = problem.x_shape;
  grouped[1] /= groups;
  grouped.insert(grouped.begin() + 1, groups);
  Box x{place.samples, {0, groups}, {0, grouped[2]}, place.sides[0], place.sides[1], place.sides[2]};
  Box weight = whole(problem.weight_shape);
  if (conv3d::splits_input_channels(place.split.partition)) {
    x[2] = weight[1] = own;
  } else if (place.split.partition == Partition::output_channels) {
    weight[0] = own;
    Index const in_group = problem.weight_shape[0] / groups;
    if (only_own_groups) x[1] = own.empty() ? Range{} : Range{own.begin / in_group, ceil_div(own.end, in_group)};
  }
  return {grouped, x, weight};
}

Convolution shard_of(Convolution const& problem, Place const& place, bool only_own_groups) {
  auto const [grouped, x, weight] = boxes_of(problem, place, only_own_groups);
  return {{x[0].size(), x[1].size() * x[2].size(), x[3].size(), x[4].size(), x[5].size()},
          extents(weight),
          problem.options,
          slice(problem.x, grouped, x),
          slice(problem.weight, problem.weight_shape, weight),
          problem.bias.empty() ? problem.bias : slice(problem.bias, {problem.weight_shape[0]}, {weight[0]})};
}

Conv3dReplica random_blocks(int ranks, Index samples, Random& random) {
  Conv3dReplica replica{ranks, samples, Partition::blocks};
  for (int factor = 2, axis = static_cast<int>(random.integer(0, 2)); ranks > 1; ++factor) {
    for (; ranks % factor == 0; ranks /= factor) replica.grid[(axis += random.chance(0.85) ? 1 : 0) % 3] *= factor;
  }
  return replica;
}

Replicas random_replicas(Index batch, Random& random) {
  Replicas replicas;
  for (int left = world().size(); left > 0; left -= replicas.back().ranks) {
    replicas.push_back(random_blocks(static_cast<int>(random.integer(1, left)), 0, random));
    if (random.chance(0.8)) replicas.back().partition = partitions[random.integer(1, 5)];
  }
  auto const samples = random.parts(batch, static_cast<int>(replicas.size()));
  for (std::size_t r = 0; r < replicas.size(); ++r) replicas[r].samples = samples[r].size();
  return replicas;
}

}  // namespace shardops::test
