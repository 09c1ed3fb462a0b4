#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "shardops/core/group.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/run/commands.hpp"

namespace shardops::run {

/// From here on SIGTERM, SIGUSR1 and SIGINT ask for a stop, and the time limit's clock runs.
void catch_stop_signals();

/// Ends a job early, on all ranks together, when any one of them fails, is signalled or runs out of time. The others
/// hear of it at their next heartbeat, wherever they are, and never return from it: nothing unwinds under a transfer.
class Supervisor {
 public:
  /// Collective.
  explicit Supervisor(Group const& group);
  Supervisor(Supervisor const&) = delete;
  Supervisor& operator=(Supervisor const&) = delete;
  ~Supervisor();

  void set_time_limit(double seconds) { time_limit_ = seconds; }

  /// Words that follow the reason in the message of a job that ends early.
  void set_remark(std::string remark) { remark_ = std::move(remark); }

  /// Rank 0 calls `salvage` before it prints why the job ends. What it returns is added to that message.
  void on_halt(std::function<std::string(ExitCode)> salvage) { salvage_ = std::move(salvage); }

  /// Runs `work`, and ends the job if it throws.
  void guard(FunctionRef<void()> work);

  /// Ends the job if this rank has been asked to stop.
  void stop_if_asked();

  /// Collective. Runs `work`, which is collective and throws on all ranks or none, where no stop breaks into it.
  void run_uninterrupted(FunctionRef<void()> work);

  /// As run_uninterrupted, for the last thing that a job does: no stop is heard after it.
  void finish(FunctionRef<void()> work);

  /// For when some rank is known to have been asked to stop.
  [[noreturn]] void await_stop();

  /// Whether a stop has been waiting for uninterrupted work to end for too long.
  bool is_out_of_patience();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Hearing { everything, other_ranks, nothing };

  void listen();
  bool is_told() const;
  bool aborts_transfers(std::string const& failure);
  std::optional<std::string> reason_to_stop() const;
  [[noreturn]] void halt(ExitCode code, std::string const& message);
  [[noreturn]] void halt_after_abort();
  void tell_others() const;
  void report(ExitCode code, std::string const& message) const;

  Group group_;
  /// Carries nothing but a halt, so that it is free whatever the ranks were doing.
  Group alarm_;
  std::optional<double> time_limit_;
  std::string remark_;
  std::function<std::string(ExitCode)> salvage_;
  /// A transport's watchdog thread shares these four. It writes `failure_` once, before it sets `transfers_aborted_`.
  std::atomic<Hearing> hearing_{Hearing::everything};
  std::atomic<Clock::time_point> next_look_{Clock::now()};
  std::string failure_;
  std::atomic<bool> transfers_aborted_{false};
  std::optional<Clock::time_point> waiting_since_;
  HeartbeatListener listener_{[this] { listen(); }};
};

}  // namespace shardops::run
