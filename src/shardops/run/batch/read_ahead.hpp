#pragma once

#include <memory>
#include <vector>

#include "shardops/run/batch/file_thread.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {

/// Reads a batch into host memory on a FileThread, while the one before it is computed. Nothing here communicates.
class ReadAhead {
 public:
  explicit ReadAhead(int rank) : rank_(rank) {}

  /// `port` is that of a batch, and `step` outlives this object.
  void add(JobStep const& step, Port const& port, std::shared_ptr<io::Source const> source, Shard const& shard);
  /// Forgets all that was added.
  void clear();

  void start(Index first_sample, Index samples);
  /// With heartbeats.
  void wait() const { thread_.wait(); }
  /// Puts the batch into the shards, or throws the error of its reading.
  void deliver();

 private:
  struct Read {
    JobStep const* step;
    Port port;
    std::shared_ptr<io::Source const> source;
    Shard shard;
    Buffer<char> stage;
  };

  void read_all(Index first_sample, Index samples);

  int rank_;
  std::vector<Read> reads_;
  /// Last, so that the thread ends before the rest goes.
  FileThread thread_;
};

}  // namespace shardops::run
