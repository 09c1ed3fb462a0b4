#pragma once

#include <functional>
#include <future>

namespace shardops::run {

/// Reads files on a thread of its own. The libraries behind them are not thread-safe, so all objects of this class take
/// turns, and from `start` to `wait` the caller must use none of those libraries. Only the main thread makes calls.
class FileThread {
 public:
  FileThread() = default;
  FileThread(FileThread const&) = delete;
  FileThread& operator=(FileThread const&) = delete;
  ~FileThread();

  /// First waits for any reading that is under way. `read` must call neither Kokkos nor MPI.
  void start(std::function<void()> read);
  /// With heartbeats.
  void wait() const;
  /// Waits, and throws what `read` threw.
  void finish();

  /// For a job that is about to exit: holds any reading for good, outside the libraries.
  static void freeze();

 private:
  bool is_reading() const;

  std::future<void> reading_;
};

}  // namespace shardops::run
