#pragma once

#include <string>
#include <vector>

#include "shardops/run/job.hpp"

namespace shardops::run {

/// What a step will need. Each figure is that of the rank which needs most. In batches, memory and workspace are those
/// of the whole chain, and traffic is that of all batches.
struct Forecast {
  /// Its own tensors and workspace, and the tensors that are held for later steps.
  double memory_bytes = 0;
  double workspace_bytes = 0;
  /// In one run.
  double sent_bytes = 0;
  bool sent_is_bound = false;
  /// Of earlier steps' outputs, from other ranks, before the step.
  double received_bytes = 0;
  /// Host memory for the next batch. In a host build it is part of `memory_bytes`.
  double read_ahead_bytes = 0;
};

/// One for each step, over these ranks.
std::vector<Forecast> forecast(Job const& job, Range ranks);

/// A rank's memory, and what sets it: "this node's memory over 4 ranks".
struct MemoryLimit {
  double bytes = 0;
  std::string reason;
  /// No swap stands behind it, so it bounds the workspace even where the deck sets a higher limit.
  bool is_gpu = false;
};

/// Halves the default workspace of each step until the step fits on all ranks, or else gives its chain batches, or else
/// has it stream its inputs, and returns the forecasts. Throws InputError for one that stays over run.memory_limit, or
/// over `machine` if the deck sets none. With a `group` it is collective, and each rank looks at itself; without, the
/// caller looks at every rank.
std::vector<Forecast> fit_job(Job& job, MemoryLimit const& machine, Group const* group);

/// After fit_job has set the limit. Gives the chain as many samples at a time as fit, or one. `group` is as above.
void choose_batch(Job& job, Chain& chain, Group const* group);

/// What to fill by choice, of a limit. The rest is for what is not counted: the program, its libraries and caches.
double comfortable_share(double limit);

}  // namespace shardops::run
