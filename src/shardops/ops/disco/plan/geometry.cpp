#include "shardops/ops/disco/plan/geometry.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops::disco {
namespace {

void check_grid(char const* key, Index height, Index width) {
  if (height >= 1 && height <= most_rows && width >= 1 && width <= most_columns) return;
  throw InputError(key, fmt::format("{} has {} latitudes and {} longitudes; the limits are 1 to {} and 1 to {}", key,
                                    height, width, most_rows, most_columns));
}

void check_channels(Shape const& x, Shape const& weight, Shape const& bias, Index groups) {
  if (x[1] < 1) throw InputError("x", "x has the shape " + to_string(x) + ", with no channels");
  if (volume(weight) < 1) {
    throw InputError("weight", "weight has the shape " + to_string(weight) + ", with a side below 1");
  }
  if (groups < 1 || x[1] % groups != 0 || weight[0] % groups != 0) {
    throw InputError("groups", fmt::format("groups = {} must divide both the {} input and the {} output channels",
                                           groups, x[1], weight[0]));
  }
  if (weight[1] != x[1] / groups) {
    throw InputError("weight", fmt::format("weight has the shape {}, but {} channels with groups = {} need [O, {}, K]",
                                           to_string(weight), x[1], groups, x[1] / groups));
  }
  if (!bias.empty() && bias[0] != weight[0]) {
    throw InputError("bias", fmt::format("bias has {} values for {} output channels", bias[0], weight[0]));
  }
}

void check_widths(Index width, Index out_width, bool transpose) {
  if (transpose && out_width % width != 0) {
    throw InputError("out_shape", fmt::format("out_shape has {} longitudes; with transpose that must be a multiple of "
                                              "the {} of x",
                                              out_width, width));
  }
  if (!transpose && width % out_width != 0) {
    throw InputError("out_shape", fmt::format("out_shape has {} longitudes, which must divide the {} of x{}", out_width,
                                              width, out_width % width == 0 ? "; set transpose to go finer" : ""));
  }
}

std::vector<Range> even_parts(Index size, int parts) {
  std::vector<Range> ranges(parts);
  for (int part = 0; part < parts; ++part) ranges[part] = even_part(size, parts, part);
  return ranges;
}

}  // namespace

Range Geometry::positions(Range out_columns) const {
  if (out_columns.empty()) return {};
  return {out_columns.begin / out_step(), ceil_div(out_columns.end, out_step())};
}

Range Geometry::arc(Range out_columns, Index reach) const {
  Range const own = positions(out_columns);
  if (own.empty()) return {};
  return {own.begin * in_step() - reach, (own.end - 1) * in_step() + reach + 1};
}

Geometry make_geometry(Shape const& x, Shape const& weight, Shape const& bias, Index out_height, Index out_width,
                       DiscoConvOptions const& options) {
  check_channels(x, weight, bias, options.groups);
  check_grid("x", x[2], x[3]);
  check_grid("out_shape", out_height, out_width);
  check_widths(x[3], out_width, options.transpose);
  if (options.workspace_bytes < 1) {
    throw InputError("workspace_bytes", fmt::format("workspace_bytes = {} is below 1", options.workspace_bytes));
  }
  // Bounds every product of sizes that follows, in bytes and with padding, on either grid.
  Index const room = 1024;
  volume(Shape{greater<Index>(x[0], 1), greater(x[1], weight[0]), weight[2], greater(x[2], out_height),
               greater(x[3], out_width), room});
  checked_product(volume(weight), room);
  return {x[0], x[1], weight[0], options.groups, weight[2], x[2], x[3], out_height, out_width, options.transpose};
}

void require_feasible(Geometry const& geometry, Patch const& patch, double entries, bool is_built) {
  // Seconds on a core or a GPU, for each of the channels and samples.
  double const most_work = runs_on_host() ? 3e11 : 3e12;
  // A plane that takes long only because it is large is no mistake.
  double const in_proportion = 1e4 * real(patch.out_rows.size() * patch.out_columns.size() * geometry.in_step());
  constexpr double work_to_build_entry = 1000;
  Index const positions = geometry.positions(patch.out_columns).size();
  double const work = entries * (real(positions) + (is_built ? work_to_build_entry : 0));
  if (work <= std::max(most_work, in_proportion)) return;
  throw InputError(
      is_built ? "theta_cutoff" : "psi_indices",
      fmt::format("psi has {:.3g} entries on a rank, each applied at {} longitudes: {:.2g} multiply-adds for "
                  "a single channel, where the limit is {:.2g}. Use {}, fewer longitudes (a filter on a pole has them "
                  "all) or more ranks",
                  entries, positions, work, std::max(most_work, in_proportion),
                  is_built ? "a smaller theta_cutoff" : "fewer psi_indices"));
}

Split even_split(Geometry const& geometry, int polar_ranks, int azimuth_ranks) {
  return {even_parts(geometry.height, polar_ranks), even_parts(geometry.out_height, polar_ranks),
          even_parts(geometry.width, azimuth_ranks), even_parts(geometry.out_width, azimuth_ranks)};
}

int owner_of(std::vector<Range> const& parts, Index index) {
  auto const part = std::partition_point(parts.begin(), parts.end(), [&](Range each) { return each.end <= index; });
  return static_cast<int>(part - parts.begin());
}

Index even_piece(Index size, Index most) {
  return size < 1 ? 1 : ceil_div(size, ceil_div(size, greater<Index>(most, 1)));
}

Pass largest_pass(Index slabs, Index slab_channels, Index most_planes) {
  return {{0, even_piece(slabs, most_planes / slab_channels)}, {0, even_piece(slab_channels, most_planes)}};
}

}  // namespace shardops::disco
