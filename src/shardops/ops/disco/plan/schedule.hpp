#pragma once

// How a rank's work is cut, and the memory that takes. Plans and predictions both size themselves here.

#include "shardops/core/element.hpp"
#include "shardops/ops/disco/plan/halo_plan.hpp"

namespace shardops::disco {

/// What all ranks agree on.
struct Schedule {
  /// Neither is `automatic`.
  DiscoAlgorithm algorithm = DiscoAlgorithm::filters_first;
  Kernel kernel = Kernel::simd;
  Element operand = Element::float32;
  /// A third is for halos, and the rest for intermediate results.
  Index workspace_bytes = 0;
  /// psi has a few entries for each filter and row, and they lie far apart.
  bool scattered = false;
  /// The largest of the passes, each of which has an exchange of its own.
  Pass pass;

  bool weights_first() const { return algorithm == DiscoAlgorithm::weights_first; }
  Index operand_bytes() const { return size_of(operand); }
  Index real_bytes() const { return size_of(real_of(operand)); }
  Index scratch_bytes() const { return workspace_bytes - workspace_bytes / 3; }
};

/// The whole of psi, as the cost model sees it.
struct Workload {
  double entries = 0;
  /// Its filters are known to be even or odd in longitude.
  bool mirrored = false;
  /// The largest Reach::depth.
  Index depth = 0;
  bool given = false;
};

/// All of a Schedule but its pass. This is the cost model.
Schedule choose_schedule(Problem const& problem, Workload const& workload, int polar_ranks, int azimuth_ranks,
                         Element operand, DiscoConvOptions const& options);

/// One rank's work.
struct Job {
  Problem problem;
  Patch patch;
  ReachSummary reach;
  Schedule schedule;

  Index positions() const { return problem.positions(patch.out_columns).size(); }
  bool idle() const { return patch.out_rows.empty() || patch.out_columns.empty(); }
  /// Whether host kernels wrap round the circle as they read. That is slower for each load, but a scattered psi
  /// would need lines padded to twice their length, and with them twice the cache.
  bool circular() const {
    return schedule.scattered && !schedule.weights_first() && problem.in_step() == 1 && positions() == problem.period();
  }
  /// Whether host kernels may treat the two taps of a mirrored filter at w and -w as one.
  bool can_fold() const {
    if (!schedule.weights_first()) return problem.out_step() == 1 && !circular();
    return problem.in_step() == 1 && positions() == problem.period();
  }
};

/// How many planes this rank can take in a pass. It ignores the job's own pass.
Index most_planes(Job const& job, HaloSizes const& halo);

/// In elements of the real type. A line is one row of one plane, or its every in_step()-th or out_step()-th column.
struct HostSizes {
  explicit HostSizes(Job const& job);

  /// An input line has `pad` elements before its first position, and the next begins `line` further on.
  Index pad = 0;
  Index line = 0;
  /// From one output line to the next.
  Index out_line = 0;
  /// The ring keeps the last `slots` rows of `ring_channels` channels: of x, or with weights first of the K mixtures
  /// for each output channel.
  Index slots = 0;
  Index ring_channels = 0;
  Index channel_stride = 0;
  Index slot_stride = 0;
  /// The input channels of one product with the weights, which is a GEMM unless it is `thin`.
  Index mix_channels = 0;
  bool thin = false;
  /// A worker's memory: the ring, the right-hand factor of that product, and the sums.
  Index ring = 0;
  Index factor = 0;
  Index sums = 0;
  /// Fewer than the threads only if memory is short.
  Index workers = 0;

  Index per_worker() const { return ring + factor + sums; }
};

/// Whether the product with the weights is too small for a GEMM.
bool is_thin(Problem const& problem, Schedule const& schedule);

struct TeamSizes {
  explicit TeamSizes(Job const& job);

  /// The points of a plane in the window, which holds the arcs of all rows end to end.
  Index window = 0;
  /// With filters first, the output rows that are filtered at a time.
  Index band_rows = 0;
  /// With weights first, the output planes that are mixed at a time.
  Pass mixed;
  /// The elements between the two stages: operands with filters first, and else reals.
  Index middle = 0;
};

/// How many filters share one list of taps in the team kernel: 1, 4 or 9.
int team_block_filters(Job const& job, double cover);

}  // namespace shardops::disco
