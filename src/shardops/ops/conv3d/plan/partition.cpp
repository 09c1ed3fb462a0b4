#include "shardops/ops/conv3d/plan/partition.hpp"

#include "shardops/ops/conv3d/plan/winograd.hpp"

namespace shardops::conv3d {

bool splits_input_channels(Conv3dPartition partition) {
  return partition == Conv3dPartition::input_channels || partition == Conv3dPartition::input_channels_scattered;
}

bool splits_channels(Conv3dPartition partition) {
  return splits_input_channels(partition) || partition == Conv3dPartition::output_channels;
}

int split_axis(Conv3dPartition partition) {
  int const axis = static_cast<int>(partition) - static_cast<int>(Conv3dPartition::frames);
  return 0 <= axis && axis < 3 ? axis : -1;
}

std::array<int, 3> blocks_of(Conv3dReplica const& replica) {
  if (replica.partition == Conv3dPartition::blocks) return replica.grid;
  std::array<int, 3> blocks{1, 1, 1};
  if (int const axis = split_axis(replica.partition); axis >= 0) blocks[axis] = replica.ranks;
  return blocks;
}

Split even_split(Geometry const& geometry, Conv3dReplica const& replica) {
  auto const parts_of = [](Index size, int count) {
    std::vector<Range> parts(count);
    for (int i = 0; i < count; ++i) parts[i] = even_part(size, count, i);
    return parts;
  };
  Split split{replica.partition, {}, {}};
  if (splits_channels(replica.partition)) {
    bool const by_inputs = splits_input_channels(replica.partition);
    split.channels = parts_of(by_inputs ? geometry.inputs : geometry.groups * geometry.outputs, replica.ranks);
  }
  for (int axis = 0; axis < 3; ++axis)
    split.sides[axis] = parts_of(geometry.axes[axis].input, blocks_of(replica)[axis]);
  return split;
}

double size_of_margin(std::array<double, 3> const& own, std::array<double, 3> const& extra) {
  // Without a subtraction, which would lose a thin margin around a huge box.
  double margin = 0;
  double inner = 1;
  for (int axis = 0; axis < 3; ++axis) {
    margin = margin * (own[axis] + extra[axis]) + inner * extra[axis];
    inner *= own[axis];
  }
  return margin;
}

double estimate_time(Geometry geometry, Conv3dReplica const& replica) {
  constexpr double per_value_read = 40;
  constexpr double per_value_sent = 400;
  constexpr Index per_row = 8;
  geometry.batch = replica.samples;
  int const ranks = replica.ranks;
  double const others = real(ranks - 1) / real(ranks);
  Index const all_inputs = geometry.groups * geometry.inputs;
  Index const all_outputs = geometry.groups * geometry.outputs;
  double const whole_x = real(all_inputs * geometry.input_patch().size());
  double x = whole_x / ranks;
  double sent = 0;
  Index outputs = all_outputs;
  if (splits_input_channels(replica.partition)) {
    geometry.inputs = ceil_div(geometry.inputs, ranks);
    sent = others * real(all_outputs) * positions_in(geometry.extent());
  } else if (replica.partition == Conv3dPartition::output_channels) {
    outputs = ceil_div(all_outputs, ranks);
    double const used = whole_x * real(ceil_div(outputs, geometry.outputs)) / real(geometry.groups);
    sent = greater(used - x, 0.0);  // copies of x must get to the ranks too, if not within the run
  } else {
    std::array<double, 3> own{};
    std::array<double, 3> halo{};
    for (int i = 0; i < 3; ++i) {
      Axis& axis = geometry.axes[i];
      int const parts = blocks_of(replica)[i];
      axis.output = ceil_div(axis.output, parts);
      own[i] = real(axis.input) / parts;
      halo[i] = real(greater<Index>(lesser(axis.reach(axis.output), axis.input) - axis.input / parts, 0));
    }
    sent = real(geometry.batch * all_inputs) * size_of_margin(own, halo);
    if (replica.partition == Conv3dPartition::blocks) x = 3 * x;  // a block is copied to lie among its halos
  }
  Extent const extent = geometry.extent();
  double const rows =
      real(extent[0] * extent[1]) * real(round_up(extent[2], geometry.suits_winograd() ? tile_side : 1));
  double const y = real(outputs) * rows * real(extent[3] + per_row);
  double const weights = real(outputs * geometry.inputs * geometry.taps());
  return y * real(geometry.inputs * geometry.taps()) + per_value_read * (x + y + weights) + per_value_sent * sent;
}

}  // namespace shardops::conv3d
