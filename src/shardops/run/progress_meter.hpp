#pragma once

#include <chrono>
#include <string>

#include "shardops/core/heartbeat.hpp"

namespace shardops::run {

/// Shows how a long step is going, on stderr: a bar on a terminal, and now and then a line in a log.
class ProgressMeter {
 public:
  /// A meter that is not `shown` prints nothing.
  explicit ProgressMeter(bool shown);
  ProgressMeter(ProgressMeter const&) = delete;
  ProgressMeter& operator=(ProgressMeter const&) = delete;
  ~ProgressMeter();

  /// `runs` is how often the operator will run in this stage; with none, only the time spent is shown.
  void begin(std::string const& step, std::string const& stage, Index runs = 0);
  void finish_run();

  /// After begin, for steps in batches: the runs are now those of `batch`, which is among so many samples.
  void begin_batch(Range batch, Index samples);

  /// Wipes the bar, so that something else can be printed, and rests until the next begin.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  void show();

  bool shown_;
  bool on_terminal_;
  bool has_bar_ = false;
  std::string label_;
  Index runs_ = 0;
  Index runs_done_ = 0;
  double share_of_run_ = 0;
  Range batch_;
  /// 0 for a step that has no batches.
  Index samples_ = 0;
  /// Those that were done when the clock started.
  Index samples_before_ = 0;
  Clock::time_point start_;
  Clock::time_point next_show_ = Clock::time_point::max();
  HeartbeatListener listener_{[this] { show(); }};
};

}  // namespace shardops::run
