#pragma once

// A test problem as a job, and its result in float64.

#include <vector>

#include "shardops/run/trials/problems.hpp"
#include "shardops/run/trials/trial.hpp"

namespace shardops::run {

/// A job of one step, with this rank's inputs.
struct TestJob {
  TestJob(TestProblem const& problem, Element precision, bool tf32, Group const& group);

  JobStep const& step() const { return job.steps.front(); }
  Shards allocate_outputs() const;
  /// Takes the other's inputs, so that both have them rounded alike. Both are for one rank, which `alone` holds.
  void copy_inputs(Comm const& alone, TestJob const& other);

  Job job;
  int rank;
  Shards inputs;
};

/// The whole outputs of a step.
class Answer {
 public:
  /// From a step that ran on `alone`, which holds one rank.
  Answer(Comm const& alone, std::vector<Port> const& ports, Shards const& outputs);

  /// One number, which moves by about the relative L2 error of any tensor.
  double checksum() const;

  /// Collective. The largest error_of the outputs, as the ranks of `group` hold them.
  double error_in(Group const& group, std::vector<Port> const& ports, Shards const& outputs) const;

 private:
  Comm alone_;
  std::vector<Port> ports_;
  Shards values_;
};

}  // namespace shardops::run
