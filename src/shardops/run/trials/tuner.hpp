#pragma once

// run.tune: lets the machine choose a step's kernel.

#include <optional>
#include <string>
#include <vector>

#include "shardops/run/trials/trial.hpp"

namespace shardops::run {

struct Candidate {
  std::string name;
  /// None if the kernel does not apply.
  std::optional<Blueprint> whole;
  /// The same step on smaller tensors, if there is such a step. It tells a slow kernel at little cost.
  std::optional<Blueprint> part{};
};

/// One for each kernel of the job's form, in the order of the operator's list. It does not communicate.
std::vector<Candidate> candidates_for(Job const& job, JobStep const& step);

struct Tuning {
  /// None if no candidate could run.
  std::optional<Blueprint> fastest;
  /// A line of TOML that pins the choice, with what became of each candidate in a comment.
  std::string record;
  std::vector<std::string> warnings;
  /// Of the fastest.
  std::string kernel_name{};
};

/// Collective, with the same result on every rank. Tries the candidates whose plans fit in `room` bytes, and whose
/// errors are at most `bound` if they are sound. It overwrites the trial's outputs, and leaves it no plan.
Tuning tune(Trial const& trial, std::vector<Candidate> const& candidates, double room, double bound);

}  // namespace shardops::run
