#pragma once

#include <map>
#include <utility>

#include "shardops/io/write/output.hpp"
#include "shardops/run/job.hpp"
#include "shardops/run/progress_meter.hpp"
#include "shardops/run/supervisor.hpp"
#include "shardops/run/trials/trial.hpp"

namespace shardops::run {

/// Runs the steps of a job in order, and writes each as it ends. Every call is collective.
class Executor {
 public:
  Executor(Job const& job, Comm const& comm, Supervisor& supervisor);
  Executor(Executor const&) = delete;
  Executor& operator=(Executor const&) = delete;
  ~Executor();

  void run();

 private:
  /// A step and one of its outputs, by position.
  using TensorId = std::pair<int, int>;

  std::string salvage(ExitCode code);
  std::vector<std::optional<io::StepRecord>> resume(std::vector<std::string> const& fingerprints);
  Shard load(Feed const& feed, Port const& input) const;
  void release_read_by(int step);
  Blueprint choose_kernel(JobStep const& step, Trial const& trial, io::StepRecord& record);
  io::StepRecord compute(JobStep const& step, Shards const& inputs, Shards const& outputs);
  void save(JobStep const& step, io::StepRecord const& record, Shards const& outputs);
  io::StepRecord run_step(int index, std::string const& fingerprint);

  Job const& job_;
  Comm const& comm_;
  Supervisor& supervisor_;
  io::Output output_;
  ProgressMeter meter_;
  /// The outputs that a later step reads.
  std::map<TensorId, Shard> held_;
};

}  // namespace shardops::run
