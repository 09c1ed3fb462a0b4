#include "shardops/run/batch/file_thread.hpp"

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "shardops/core/heartbeat.hpp"

namespace shardops::run {
namespace {

FileThread const* last_started = nullptr;
std::atomic<bool> must_freeze{false};
std::atomic<bool> is_frozen{false};

void freeze_if_asked() {
  while (must_freeze) {
    is_frozen = true;
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

}  // namespace

FileThread::~FileThread() {
  if (last_started == this) last_started = nullptr;
}

void FileThread::start(std::function<void()> read) {
  if (last_started != nullptr) last_started->wait();
  last_started = this;
  reading_ = std::async(std::launch::async, [read = std::move(read)] {
    HeartbeatListener const listener(freeze_if_asked);
    read();
  });
}

/// Gives the thread a moment.
bool FileThread::is_reading() const {
  return reading_.valid() && reading_.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready;
}

void FileThread::wait() const {
  while (is_reading()) heartbeat();
}

void FileThread::finish() {
  wait();
  reading_.get();
}

void FileThread::freeze() {
  must_freeze = true;
  while (!is_frozen && last_started != nullptr && last_started->is_reading()) {
  }
}

}  // namespace shardops::run
