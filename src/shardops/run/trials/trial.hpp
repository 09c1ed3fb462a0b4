#pragma once

// Runs a step with a kernel that is not trusted yet, and measures how far two results are apart.

#include <limits>
#include <optional>
#include <vector>

#include "shardops/run/job.hpp"

namespace shardops::run {

/// Collective. The time of the slowest rank.
double timed(Group const& group, FunctionRef<void()> work);

struct Trial {
  /// Collective. Builds the plan, fills the outputs with NaN so that a value left unwritten shows, and runs once.
  /// Returns that run's time, or none if the operator refuses the kernel now that it has seen weights and psi.
  std::optional<double> first_run(Blueprint const& blueprint) const;

  Comm const& comm;
  Shards const& inputs;
  Shards const& outputs;
  /// The caller's, so that an error does not free the buffers of a transfer that is under way.
  Plan& plan;
};

/// A count sketch of a shard: value i, with a random sign, is added to bucket i modulo their number. So a few sums
/// stand for a tensor of any size, and the distance between two sketches is nearly that between their tensors.
struct Sketch {
  /// Of finite reals, and of the levels of a uint8 video.
  std::vector<double> sums;
  /// Of integers, and of a mark for each real that is not finite.
  std::vector<double> exact_sums;
  /// How far a sum may be off where levels were merely rounded the other way.
  double rounding = 0;
};

/// By default each value has a bucket of its own.
Sketch sketch_of(Shard const& shard, Index buckets = std::numeric_limits<Index>::max());

/// Collective. The relative L2 error, or a tenth of the largest error over the largest value if that is more, both
/// beyond the sketches' `rounding`. It is infinite if the exact sums differ.
double error_of(Group const& group, Sketch const& found, Sketch const& expected);

/// What error_of may be against float64, whichever kernel runs the step.
double error_bound(Job const& job, JobStep const& step);

}  // namespace shardops::run
