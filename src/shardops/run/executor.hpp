#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shardops/run/batch/chain_run.hpp"

namespace shardops::run {

/// Runs the steps of a job in order, and writes each as it ends, or a chain of them after each batch. Every call but
/// salvage is collective.
class Executor {
 public:
  /// It gives batches to a chain of the job that an earlier job left half done.
  Executor(Job& job, Comm const& comm, Supervisor& supervisor, StepCache& cache);
  Executor(Executor const&) = delete;
  Executor& operator=(Executor const&) = delete;
  ~Executor();

  void run();

  /// On rank 0, when `run` will not end. Keeps what is finished, and says where, in words that follow the reason.
  std::string salvage(ExitCode code);

 private:
  /// Returns false if the output has all that the job would make, and need not be touched.
  bool resume();
  ChainRun prepare_run(Chain const& chain);
  io::StepRecord run_step(int index);
  void save(JobStep const& step, io::StepRecord const& record, Shards const& outputs);

  Job& job_;
  Comm const& comm_;
  Supervisor& supervisor_;
  io::Output output_;
  ProgressMeter meter_;
  StepRunner runner_;
  ReadAhead reader_;
  /// For each step, its record if it need not run.
  std::vector<std::optional<io::StepRecord>> kept_;
};

}  // namespace shardops::run
