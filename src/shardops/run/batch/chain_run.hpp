#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "shardops/run/batch/read_ahead.hpp"
#include "shardops/run/batch/tally.hpp"
#include "shardops/run/steps/step_runner.hpp"

namespace shardops::run {

/// Takes a chain's samples through its steps a batch at a time: read, computed, written and forgotten.
class ChainRun {
 public:
  /// The parts of the job that it works with.
  struct Services {
    Job const& job;
    Comm const& comm;
    Supervisor& supervisor;
    ProgressMeter& meter;
    io::Output& output;
    StepRunner& runner;
    ReadAhead& reader;
  };

  /// `steps` are those of the chain that must run, in order. It does not communicate.
  ChainRun(Services const& services, Chain const& chain, std::vector<int> steps);

  /// Batches that an earlier job wrote under the same key hold the same results.
  std::string const& key() const { return key_; }
  /// Not if a later step needs all of an output that is not saved.
  bool can_resume() const;

  /// Collective. Goes on after the batches that the output has kept. Returns the finished steps' records.
  std::vector<io::StepRecord> run();

 private:
  using Clock = std::chrono::steady_clock;

  struct WatchedInput {
    int step;
    std::string name;
    SourceWatch watch;
  };

  /// Null unless the feed is an output of one of `steps_`.
  LoadedStep const* producer_of(Feed const& feed) const;
  void watch_sources();
  void require_unchanged_sources(bool is_last);
  void load_steps(Index batch);
  void connect_samples(std::size_t place, std::size_t input);
  void pass_samples(LoadedStep const& loaded, Range batch) const;
  void compute(std::size_t place, Range batch);
  void write(Range batch);
  void run_equal_batches(Range samples, Index size);
  void finish();
  void show_progress(Range batch) const;

  Services with_;
  Chain const& chain_;
  std::vector<int> steps_;
  std::string key_;
  /// These three have one item for each of `steps_`.
  std::vector<std::unique_ptr<LoadedStep>> loaded_;
  std::vector<Tally> tallies_;
  std::vector<io::StepRecord> records_;
  /// On rank 0.
  std::vector<WatchedInput> watched_;
  Clock::time_point next_watch_;
};

}  // namespace shardops::run
