#include "shardops/ops/disco/plan/schedule.hpp"

#include "shardops/exec/host.hpp"
#include "shardops/ops/disco/host/lines_simd.hpp"

namespace shardops::disco {
namespace {

constexpr Index alignment = 16;

/// An odd number of aligned blocks, so that lines spread over the sets of a cache.
Index spaced(Index size) { return (ceil_div(size, alignment) | 1) * alignment; }

/// In multiply-adds of a GEMM, for one sample.
double work_of(Problem const& p, Workload const& workload, bool weights_first, bool on_host, bool whole_circles) {
  double const taps = workload.entries * real(p.period());
  double const mixing = real(p.outputs) * real(p.group_channels()) * real(p.filters);
  bool const mirrored = on_host && workload.mirrored;
  if (!weights_first) {
    double const per_tap = mirrored && p.out_step() == 1 ? 0.75 : 1.2;
    return real(p.channels) * taps * per_tap + mixing * real(p.out_height * p.out_width);
  }
  // The team kernel loads a value for each tap here.
  double const per_tap = !on_host ? 4 : mirrored && p.in_step() == 1 && whole_circles ? 0.9 : 1.6;
  return real(p.outputs) * taps * per_tap + 1.2 * mixing * real(p.height * p.width);
}

/// The bytes of the mixtures of one output channel that must exist at once.
double mixture_bytes(Problem const& p, Workload const& workload, Schedule const& schedule, int polar, int azimuth) {
  Index const rows = schedule.kernel == Kernel::simd ? 2 * workload.depth : p.height / polar + workload.depth;
  return real(lesser(rows, p.height)) * real(ceil_div(p.width, azimuth)) * real(p.filters * schedule.real_bytes());
}

}  // namespace

Schedule choose_schedule(Problem const& problem, Workload const& workload, int polar_ranks, int azimuth_ranks,
                         Element operand, DiscoConvOptions const& options) {
  bool const scattered = workload.given && 2 * workload.depth > problem.height &&
                         workload.entries <= 16 * real(problem.filters * problem.out_height);
  Schedule schedule{options.algorithm, resolve(options.kernel), operand, options.workspace_bytes, scattered, {}};
  if (options.algorithm != DiscoAlgorithm::automatic) return schedule;
  auto const work = [&](bool weights_first) {
    return work_of(problem, workload, weights_first, schedule.kernel == Kernel::simd, azimuth_ranks == 1);
  };
  bool const fits =
      2 * mixture_bytes(problem, workload, schedule, polar_ranks, azimuth_ranks) <= real(schedule.scratch_bytes());
  schedule.algorithm = fits && work(true) < work(false) ? DiscoAlgorithm::weights_first : DiscoAlgorithm::filters_first;
  return schedule;
}

Index most_planes(Job const& job, HaloSizes const& halo) {
  Schedule const& schedule = job.schedule;
  Index points = halo.outgoing() + halo.received;
  Index planes = job.problem.batch * job.problem.channels;
  if (schedule.kernel == Kernel::team && !job.idle()) {
    // The window is the working copy of x, so only what it has beyond the shard counts.
    Index const window = job.reach.arc_points(job.problem, job.patch.out_columns);
    points += greater<Index>(0, window - job.patch.rows.size() * job.patch.columns.size());
    Index const filtered_row = job.problem.filters * job.patch.out_columns.size() * schedule.operand_bytes();
    if (!schedule.weights_first()) planes = lesser(planes, schedule.scratch_bytes() / filtered_row);
  }
  return points == 0 ? planes : lesser(planes, schedule.workspace_bytes / 3 / (points * schedule.operand_bytes()));
}

bool is_thin(Problem const& problem, Schedule const& schedule) {
  Index const rows = problem.group_outputs() * (schedule.weights_first() ? problem.filters : 1);
  Index const terms = problem.group_channels() * (schedule.weights_first() ? 1 : problem.filters);
  return lesser(rows, terms) < 16;
}

HostSizes::HostSizes(Job const& job) {
  if (job.idle()) return;
  Problem const& problem = job.problem;
  Schedule const& schedule = job.schedule;
  bool const weights_first = schedule.weights_first();
  pad = job.circular() ? 0 : round_up(ceil_div(job.reach.widest(), problem.in_step()), alignment);
  line = spaced(job.positions() + 2 * pad + simd::line_overrun + simd::most_lines);
  out_line = spaced(job.positions() + simd::line_overrun);
  // With most of the rows it may as well have all, so that none is copied twice.
  slots = greater<Index>(4 * job.reach.depth > 3 * job.reach.span ? job.reach.span : job.reach.depth, 1);
  channel_stride = problem.in_step() * line * (weights_first ? problem.filters : 1);
  thin = is_thin(problem, schedule);

  Index const budget = schedule.scratch_bytes() / schedule.real_bytes();
  Index const ring_budget = lesser((Index{4} << 20) / schedule.real_bytes(), budget / host_workers() / 2);
  Index const channels = schedule.pass.channels.size();
  ring_channels =
      even_piece(weights_first ? problem.group_outputs() : channels, ring_budget / (slots * channel_stride));
  slot_stride = spaced(ring_channels * channel_stride);
  ring = slots * slot_stride;

  constexpr Index terms_per_product = 108;
  if (weights_first) {
    mix_channels = even_piece(channels, terms_per_product);
    factor = mix_channels * problem.in_step() * line;
    sums = problem.out_step() * out_line + simd::most_lines * line;
  } else {
    mix_channels = even_piece(ring_channels, terms_per_product / problem.filters);
    factor = mix_channels * problem.filters * out_line;
    sums = problem.out_step() * problem.group_outputs() * out_line;
  }
  // The ring is the working copy of x.
  Index const shard = problem.batch * problem.channels * job.patch.rows.size() * job.patch.columns.size();
  workers = clamped<Index>((budget + shard * schedule.operand_bytes() / schedule.real_bytes()) / per_worker(), 1,
                           host_workers());
}

TeamSizes::TeamSizes(Job const& job) {
  if (job.idle()) return;
  Problem const& problem = job.problem;
  Schedule const& schedule = job.schedule;
  window = job.reach.arc_points(problem, job.patch.out_columns);
  if (schedule.weights_first()) {
    Index const plane_bytes = greater<Index>(1, problem.filters * window * schedule.real_bytes());
    mixed = largest_pass(schedule.pass.slabs.size(), problem.group_outputs(), schedule.scratch_bytes() / plane_bytes);
    middle = mixed.planes() * problem.filters * window;
  } else {
    Index const row = schedule.pass.planes() * problem.filters * job.patch.out_columns.size();
    band_rows = even_piece(job.patch.out_rows.size(), schedule.scratch_bytes() / (row * schedule.operand_bytes()));
    middle = band_rows * row;
  }
}

int team_block_filters(Job const& job, double cover) {
  Index const filters = job.problem.filters;
  if (job.schedule.weights_first() || filters == 1 || 3 * cover < real(filters) + 2) return 1;
  // A block costs its multiply-adds, and about two more for its load.
  return ceil_div(filters, 9) * 11 < ceil_div(filters, 4) * 6 ? 9 : 4;
}

}  // namespace shardops::disco
