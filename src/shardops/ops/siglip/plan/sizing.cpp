#include "shardops/ops/siglip/plan/sizing.hpp"

#include "shardops/exec/gemm/panels.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/ops/siglip/plan/ring.hpp"
#include "shardops/ops/siglip/plan/tile_grid.hpp"

namespace shardops::siglip {
namespace {

/// Keeps a task or a launch short, so that signals are noticed, however many features there are.
constexpr double multiplications_per_host_tile = 4e9;
constexpr double multiplications_per_team_tile = 3e10;

/// Reading more rows of the slopes down a column would overrun the TLB.
constexpr Index terms_per_gradient_panel = 256;

Index real_bytes(Job const& job) { return size_of(real_of(job.element)); }
Index ring_budget(Job const& job) { return job.options.workspace_bytes / 5 * 2; }
Index tile_budget(Job const& job) { return job.options.workspace_bytes - ring_budget(job); }

/// Text has a buffer to work on and one to receive into. Its gradient has a third, to send from.
Index ring_bytes_per_value(Job const& job) {
  return 2 * size_of(job.element) + (job.options.gradients ? 3 * real_bytes(job) : 0);
}

/// bfloat16 slopes cannot take the place of the similarities.
Index team_bytes_per_pair(Job const& job) {
  return real_bytes(job) + (job.options.gradients && job.element == Element::bfloat16 ? 4 : 0);
}

double multiplications(Job const& job, Index rows, Index columns) {
  return static_cast<double>(rows * columns) * static_cast<double>(job.features);
}

/// The next smaller side to try.
Index shrunk(Index side) { return side * 7 / 8 / tile_unit * tile_unit; }

/// No side is longer than the job can fill.
Index fitted(Index side, Index rows) { return round_up(clamped<Index>(rows, 1, side), tile_unit); }

Index packed_columns(Job const& job, Index depth) {
  return job.element == Element::float64 ? panel_columns<double>(depth) : panel_columns<float>(depth);
}

HostTiling host_tiling_of_side(Job const& job, Index side) {
  HostTiling tiling;
  bool const widens = job.element == Element::bfloat16;
  Index const packed = packed_columns(job, job.features) / tile_unit * tile_unit;
  tiling.panels = packed > 0 && packed_columns(job, terms_per_gradient_panel) > 0;
  tiling.strip_columns = fitted(tiling.panels ? lesser(packed, side) : side, job.most_rows + 1);
  // Without gradients nothing is kept of a tile, and a tall one makes the most of its packed text.
  bool const tall = tiling.panels && !job.options.gradients;
  tiling.rows = fitted(tall ? 4 * side : side, job.rows);
  tiling.columns = tall ? tiling.strip_columns : fitted(side, job.most_rows + 1);
  tiling.strip_rows = tiling.panels ? panel_strip_rows : tiling.rows;
  tiling.dots = tiling.strip_rows * padded(tiling.strip_columns);
  if (tiling.panels) {
    tiling.left_factor = widens ? tiling.strip_rows * job.features : 0;
    tiling.right_factor = tiling.strip_columns * job.features;
  }
  if (job.options.gradients) {
    tiling.slopes = tiling.rows * padded(tiling.columns);
    Index const longest = greater(tiling.rows, tiling.columns);
    tiling.gradient_depth = tiling.panels ? lesser(longest, terms_per_gradient_panel) : longest;
    tiling.gradient_width =
        lesser(tiling.panels ? packed_columns(job, tiling.gradient_depth) : side, fitted(1024, job.features));
    Index const factor = tiling.gradient_depth * tiling.gradient_width;
    if (tiling.panels || widens) tiling.right_factor = greater(tiling.right_factor, factor);
  }
  return tiling;
}

double tile_bytes(Job const& job) {
  if (job.options.kernel == Kernel::simd) {
    return static_cast<double>(host_tiling(job).scratch() * real_bytes(job) * host_workers());
  }
  TeamTiling const tiling = team_tiling(job);
  return static_cast<double>(tiling.rows * (tiling.columns * team_bytes_per_pair(job) + 3 * Index{sizeof(double)}));
}

}  // namespace

RingSizes ring_sizes(Job const& job) {
  Index const limit = greater<Index>(1, ring_budget(job) / (2 * ring_bytes_per_value(job)) / job.features);
  return {limit, job.ranks > 1 ? 2 * parcel_rows(job.most_rows, limit) * job.features : 0};
}

HostTiling host_tiling(Job const& job) {
  for (Index side = 1024;; side = shrunk(side)) {
    HostTiling const tiling = host_tiling_of_side(job, side);
    bool const fits = tiling.scratch() * real_bytes(job) <= tile_budget(job) / host_workers() &&
                      multiplications(job, tiling.rows, tiling.columns) <= multiplications_per_host_tile;
    if (fits || side == tile_unit) return tiling;
  }
}

TeamTiling team_tiling(Job const& job) {
  for (Index side = 4096;; side = shrunk(side)) {
    TeamTiling const tiling{fitted(side, job.rows), fitted(side, job.most_rows + 1)};
    bool const fits = tiling.rows * tiling.columns * team_bytes_per_pair(job) <= tile_budget(job) &&
                      multiplications(job, tiling.rows, tiling.columns) <= multiplications_per_team_tile;
    if (fits || side == tile_unit) return tiling;
  }
}

Cost cost_of(Job job, Index all_rows, int rank) {
  job.rows = even_part(all_rows, job.ranks, rank).size();
  job.most_rows = ceil_div(all_rows, job.ranks);
  auto const bytes = [](Index count, Index each) { return static_cast<double>(count) * static_cast<double>(each); };
  Index const row_bytes = job.features * size_of(job.element);

  Cost cost;
  cost.workspace_bytes = tile_bytes(job) + bytes(ring_sizes(job).buffer, ring_bytes_per_value(job));
  if (job.options.normalize) cost.workspace_bytes += 2 * bytes(job.rows, row_bytes + Index{sizeof(double)});
  RowsSent const sent = rows_sent(all_rows, job.ranks, rank);
  cost.sent_bytes = bytes(sent.text, row_bytes);
  if (job.options.gradients) cost.sent_bytes += bytes(sent.gradient, job.features * real_bytes(job));
  return cost;
}

}  // namespace shardops::siglip
