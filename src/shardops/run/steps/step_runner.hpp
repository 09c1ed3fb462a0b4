#pragma once

#include <map>
#include <memory>
#include <utility>

#include "shardops/io/write/output.hpp"
#include "shardops/run/progress_meter.hpp"
#include "shardops/run/steps/step_cache.hpp"
#include "shardops/run/supervisor.hpp"

namespace shardops::run {

/// Says in which step an error arose.
void within(JobStep const& step, FunctionRef<void()> work);

/// Collective.
void on_first_rank_of(Comm const& comm, FunctionRef<void()> work);

/// Tells whether what is read from a source is what its step's fingerprint stands for. One rank's word is enough.
class SourceWatch {
 public:
  explicit SourceWatch(std::shared_ptr<io::Source const> source);
  /// Throws InputError.
  void require_unchanged() const;

 private:
  std::shared_ptr<io::Source const> source_;
  std::string times_;
};

/// Loads, plans and runs the steps of a job, be they whole or of a batch, and holds the tensors between them. Its calls
/// are collective, but for those on held tensors.
class StepRunner {
 public:
  /// `working_path` has the saved steps that are not in memory.
  StepRunner(Job const& job, Comm const& comm, Supervisor& supervisor, ProgressMeter& meter, StepCache& cache,
             std::string working_path);

  /// Before all else. Rank 0 finds them, as the nodes of a network file system may disagree about a file's age.
  void find_fingerprints();
  std::vector<std::string> const& fingerprints() const { return fingerprints_; }

  /// With whatever an earlier batch or file has left of it.
  std::unique_ptr<LoadedStep> take(JobStep const& step);
  /// Frees what was left and not taken, unless it fits beside this step and may serve the next file.
  void make_room_for(int step);
  void put_back(std::unique_ptr<LoadedStep> loaded) { cache_.put(std::move(loaded)); }

  /// Fills an input with its whole tensor, unless it has that already.
  void load(LoadedStep& loaded, std::size_t input) const;
  void allocate_outputs(LoadedStep& loaded) const;
  /// The files of a feed that is not held. It does not communicate.
  std::shared_ptr<io::Source const> source_of(Feed const& feed) const;

  /// Builds the plan if there is none, and returns the seconds. `reserved_bytes` are for plans still to be built.
  double build(LoadedStep& loaded, double reserved_bytes = 0);
  Index runs() const { return job_.deck.run.integer("warmup") + job_.deck.run.integer("repeat"); }
  /// The record has the times, and this rank's own traffic. `batch` is empty for a whole step.
  io::StepRecord run(LoadedStep& loaded, Range batch = {});
  /// Adds what ran to the record of the job's step `index`.
  void describe(int index, LoadedStep const& loaded, io::StepRecord& record) const;

  void hold(int step, int output, Shard const& shard) { held_[{step, output}] = shard; }
  /// Null if that output is not in memory.
  Shard const* held(int step, int output) const;
  void release_read_by(int step);

 private:
  Blueprint choose_kernel(LoadedStep& loaded, double reserved_bytes);
  void guard(JobStep const& step, FunctionRef<void()> work);

  Job const& job_;
  Comm const& comm_;
  Supervisor& supervisor_;
  ProgressMeter& meter_;
  StepCache& cache_;
  std::string working_path_;
  std::vector<std::string> fingerprints_;
  /// The outputs that a later step reads, by step and position.
  std::map<std::pair<int, int>, Shard> held_;
};

}  // namespace shardops::run
