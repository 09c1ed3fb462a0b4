#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "shardops/core/index.hpp"

namespace shardops {

/// Gives this thread's listeners a turn, at most every 100 microseconds. Long loops call it, which is how transfers
/// advance during arithmetic, and how the program shows progress and notices a signal.
void heartbeat();

/// While it lives, heartbeat() on the thread that made it calls `listen`, which must not throw.
class HeartbeatListener {
 public:
  explicit HeartbeatListener(std::function<void()> listen);
  HeartbeatListener(HeartbeatListener const&) = delete;
  HeartbeatListener& operator=(HeartbeatListener const&) = delete;
  ~HeartbeatListener();

 private:
  std::function<void()> listen_;
};

/// Counts the work of one call, in any unit. Where calls nest, the outermost is the one shown.
class Progress {
 public:
  explicit Progress(Index total);
  Progress(Progress const&) = delete;
  Progress& operator=(Progress const&) = delete;
  ~Progress();

  /// Any thread may call it.
  void advance(Index done = 1);

  /// The share done of the outermost Progress that this thread made, if there is one.
  static std::optional<double> current();

 private:
  Index total_;
  std::atomic<Index> done_{0};
};

}  // namespace shardops
