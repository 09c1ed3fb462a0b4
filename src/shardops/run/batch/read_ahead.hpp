#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <vector>

#include "shardops/run/job.hpp"

namespace shardops::run {

/// Reads a batch into host memory on a thread of its own, while the one before it is computed. The libraries behind
/// files are not thread-safe, so from `start` to `wait` the caller must use none of them. Nothing here communicates.
class ReadAhead {
 public:
  explicit ReadAhead(int rank) : rank_(rank) {}

  /// `port` is that of a batch, and `step` outlives this object.
  void add(JobStep const& step, Port const& port, std::shared_ptr<io::Source const> source, Shard const& shard);
  /// Forgets all that was added.
  void clear();

  void start(Index first_sample, Index samples);
  /// With heartbeats.
  void wait() const;
  /// Puts the batch into the shards, or throws the error of its reading.
  void deliver();

  /// For a job that is about to exit: holds the thread for good, outside the libraries.
  void freeze();

 private:
  struct Read {
    JobStep const* step;
    Port port;
    std::shared_ptr<io::Source const> source;
    Shard shard;
    Buffer<char> stage;
  };

  bool is_reading() const;
  void read_all(Index first_sample, Index samples);

  int rank_;
  std::vector<Read> reads_;
  std::atomic<bool> must_freeze_{false};
  std::atomic<bool> is_frozen_{false};
  /// Last, so that the thread ends before the rest goes.
  std::future<void> reading_;
};

}  // namespace shardops::run
