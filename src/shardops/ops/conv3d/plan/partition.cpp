#include "shardops/ops/conv3d/plan/partition.hpp"

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops {
namespace conv3d {
namespace {

/// The busiest rank's time, in multiply-adds.
double estimate(Geometry geometry, int ranks, Conv3dPartition partition) {
  constexpr double per_value_read = 40;
  constexpr double per_value_sent = 400;
  constexpr Index per_row = 8;
  double const others = real(ranks - 1) / real(ranks);
  Index const all_inputs = geometry.groups * geometry.inputs;
  Index const all_outputs = geometry.groups * geometry.outputs;
  double const whole_x = real(all_inputs * geometry.input_patch().size());
  double x = whole_x / ranks;
  double sent = 0;
  Index outputs = all_outputs;
  if (splits_input_channels(partition)) {
    geometry.inputs = ceil_div(geometry.inputs, ranks);
    sent = others * real(all_outputs) * positions_in(geometry.extent());
  } else if (partition == Conv3dPartition::output_channels) {
    outputs = ceil_div(all_outputs, ranks);
    double const used = whole_x * real(ceil_div(outputs, geometry.outputs)) / real(geometry.groups);
    sent = greater(used - x, 0.0);  // copies of x must get to the ranks too, if not within the run
  } else {
    Axis& axis = geometry.axes[split_axis(partition)];
    axis.output = ceil_div(axis.output, ranks);
    Index const halo = lesser(axis.reach(axis.output), axis.input) - axis.input / ranks;
    sent = ranks > 1 ? whole_x / real(axis.input) * real(greater<Index>(halo, 0)) : 0;
  }
  Extent const extent = geometry.extent();
  double const rows =
      real(extent[0] * extent[1]) * real(round_up(extent[2], geometry.suits_winograd() ? tile_side : 1));
  double const y = real(outputs) * rows * real(extent[3] + per_row);
  double const weights = real(outputs * geometry.inputs * geometry.taps());
  return y * real(geometry.inputs * geometry.taps()) + per_value_read * (x + y + weights) + per_value_sent * sent;
}

}  // namespace

bool splits_input_channels(Conv3dPartition partition) {
  return partition == Conv3dPartition::input_channels || partition == Conv3dPartition::input_channels_scattered;
}

int split_axis(Conv3dPartition partition) {
  return greater(-1, static_cast<int>(partition) - static_cast<int>(Conv3dPartition::frames));
}

std::vector<Range> even_shards(Geometry const& geometry, Conv3dPartition partition, int ranks) {
  int const axis = split_axis(partition);
  Index const size = axis >= 0                                       ? geometry.axes[axis].input
                     : partition == Conv3dPartition::output_channels ? geometry.groups * geometry.outputs
                                                                     : geometry.inputs;
  std::vector<Range> shards(ranks);
  for (int rank = 0; rank < ranks; ++rank) shards[rank] = even_part(size, ranks, rank);
  return shards;
}

Conv3dPartition cheapest_partition(Geometry const& geometry, int ranks,
                                   std::initializer_list<Conv3dPartition> choices) {
  if (ranks == 1) return *choices.begin();
  return *std::min_element(choices.begin(), choices.end(), [&](Conv3dPartition a, Conv3dPartition b) {
    return estimate(geometry, ranks, a) < estimate(geometry, ranks, b);
  });
}

}  // namespace conv3d

Conv3dPartition cheapest_conv3d_partition(Shape const& x, Shape const& weight, Conv3dOptions const& options,
                                          int ranks) {
  using P = Conv3dPartition;
  if (ranks < 1) throw InputError("ranks", "ranks = " + std::to_string(ranks) + ": it must be at least 1");
  return conv3d::cheapest_partition(conv3d::geometry_of(x, weight, options), ranks,
                                    {P::frames, P::rows, P::columns, P::output_channels, P::input_channels_scattered});
}

}  // namespace shardops
