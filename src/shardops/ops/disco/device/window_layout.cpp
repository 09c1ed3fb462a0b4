#include "shardops/ops/disco/device/window_layout.hpp"

#include "shardops/ops/disco/device/thin_products.hpp"

namespace shardops::disco {

WindowLayout::WindowLayout(Problem const& problem, bool is_mixed, bool is_fourier)
    : mixed(is_mixed),
      fourier(is_fourier),
      borrowed(problem.polar_ranks == 1 && problem.azimuth_ranks == 1),
      pitch(fourier ? 2 * spectrum_pitch(problem.geometry.out_width) : problem.patch.out_columns.size()) {
  Geometry const& g = problem.geometry;
  for (auto const& [reach, count] : problem.reach.rows_by_reach) rows += count;
  if (borrowed) rows = g.height;
  points = problem.azimuth_ranks == 1 ? rows * g.width : problem.reach.arc_points(g, problem.patch.out_columns);
  // A block costs its multiply-adds, and about two more for its load.
  if (!mixed && g.filters > 1 && 3 * problem.psi.traits.cover >= real(g.filters) + 2) {
    block_filters = ceil_div(g.filters, 9) * 11 < ceil_div(g.filters, 4) * 6 ? 9 : 4;
  }
  if (!mixed) blocks = ceil_div(g.filters, block_filters);

  // Launches that fill this much are long enough.
  constexpr Index ample_bytes = Index{640} << 20;
  Index const limit = problem.workspace_limit();
  Index const real_bytes = problem.real_bytes();
  Index const out_rows = problem.patch.out_rows.size();
  Index const window_bytes = borrowed ? 0 : points * problem.operand_bytes();
  Index const spectra_bytes = fourier ? rows * spectrum_pitch(g.width) * 2 * real_bytes : 0;
  Index const u_row_bytes = greater<Index>(1, g.filters * pitch * problem.operand_bytes());
  Index const sums_row_bytes = fourier ? pitch * real_bytes : 0;

  Index const dots_bytes = problem.weight_gradient ? g.group_outputs() * g.filters * real_bytes : 0;
  // Only what the window and its spectra each have beyond the shard counts against the limit.
  Index const shard = problem.patch.rows.size() * problem.patch.columns.size();
  Index const excess = greater<Index>(0, window_bytes - shard * problem.operand_bytes()) +
                       (mixed ? 0 : greater<Index>(0, spectra_bytes - shard * real_bytes));
  Index planes = greater(g.group_channels(), ample_bytes / greater<Index>(1, window_bytes + spectra_bytes));
  if (!mixed) planes = lesser(planes, limit / 2 / (u_row_bytes + dots_bytes + sums_row_bytes * g.outputs / g.channels));
  if (excess > 0) planes = lesser(planes, limit / 2 / excess);
  filtered = pass = largest_pass(problem.pass.slabs.size(), problem.pass.channels.size(), planes);
  totals = problem.needs_carries(pass.channels.size()) ? problem.slab_outputs() : 0;

  Index const spare_bytes = lesser(ample_bytes, limit - pass.planes() * excess);
  if (mixed) {
    Index const bytes = g.filters * (points * real_bytes + spectra_bytes) + out_rows * sums_row_bytes;
    filtered = largest_pass(pass.slabs.size(), g.group_outputs(), spare_bytes / greater<Index>(1, bytes));
    band = greater<Index>(1, out_rows);
    thin = is_thin(filtered.channels.size() * g.filters, pass.channels.size());
  } else {
    Index const bytes = pass.planes() * u_row_bytes + pass.slabs.size() * g.group_outputs() * sums_row_bytes +
                        pass.planes() * dots_bytes;
    band = even_piece(out_rows, spare_bytes / bytes);
    thin = is_thin(g.group_outputs(), pass.channels.size() * g.filters);
  }

  // Enough teams to fill a large GPU several times.
  constexpr Index teams = 2048;
  Index const lists = g.out_step() * blocks;
  spare_tasks = lesser(ceil_div(teams * planes_per_set(real_bytes, block_filters), filtered.planes()),
                       band * lists * (g.positions(problem.patch.out_columns).size() / 16));
  tasks = out_rows * lists + ceil_div(out_rows, band) * spare_tasks;
}

}  // namespace shardops::disco
