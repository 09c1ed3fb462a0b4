#include "shardops/run/batch/read_ahead.hpp"

#include <chrono>
#include <thread>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"
#include "shardops/run/batch/chain.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {

void ReadAhead::add(JobStep const& step, Port const& port, std::shared_ptr<io::Source const> source,
                    Shard const& shard) {
  Buffer<char> const stage("shardops::run::next_" + port.name, shard.memory.size(), Where::pinned);
  reads_.push_back({&step, port, std::move(source), shard, stage});
}

void ReadAhead::clear() {
  wait();
  reading_ = {};
  reads_.clear();
}

void ReadAhead::start(Index first_sample, Index samples) {
  reading_ = std::async(std::launch::async, [this, first_sample, samples] { read_all(first_sample, samples); });
}

void ReadAhead::read_all(Index first_sample, Index samples) {
  HeartbeatListener const listener([this] {
    while (must_freeze_) {
      is_frozen_ = true;
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
  });
  for (Read const& read : reads_) {
    try {
      read_to_host(*read.source, within_all(read.port, first_sample, samples), rank_, read.stage.data());
    } catch (InputError const& error) {
      throw read.step->locate(InputError(read.port.name, read.port.name + ": " + error.what()));
    }
  }
}

/// Gives the thread a moment.
bool ReadAhead::is_reading() const {
  return reading_.valid() && reading_.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready;
}

void ReadAhead::wait() const {
  while (is_reading()) heartbeat();
}

void ReadAhead::deliver() {
  wait();
  reading_.get();
  for (Read const& read : reads_)
    copy_to_device(Space(), read.shard.memory.data(), read.stage.data(), read.stage.size());
}

void ReadAhead::freeze() {
  must_freeze_ = true;
  while (!is_frozen_ && is_reading()) {
  }
}

}  // namespace shardops::run
