#include "shardops/comm/watchdog.hpp"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace shardops {
namespace {

std::mutex monitor_mutex;
TransferMonitor transfer_monitor;

void keep_watch(std::future<void> const& dismissal, std::function<std::string()> const& failure,
                std::function<void()> const& abort) {
  constexpr std::chrono::milliseconds interval{50};
  std::chrono::milliseconds unnoticed{0};
  while (dismissal.wait_for(interval) == std::future_status::timeout) {
    std::string const cause = failure();
    if (ask_transfer_monitor(cause)) return abort();
    if (!cause.empty()) unnoticed += interval;
    if (unnoticed < std::chrono::seconds(10)) continue;
    std::fprintf(stderr, "shardops: error: %s\n", cause.c_str());
    std::_Exit(3);
  }
}

}  // namespace

void set_transfer_monitor(TransferMonitor monitor) {
  std::lock_guard const lock(monitor_mutex);
  transfer_monitor = std::move(monitor);
}

bool ask_transfer_monitor(std::string const& failure) {
  std::lock_guard const lock(monitor_mutex);
  return transfer_monitor && transfer_monitor(failure);
}

Watchdog::Watchdog(std::function<std::string()> failure, std::function<void()> abort)
    : thread_(keep_watch, dismissal_.get_future(), std::move(failure), std::move(abort)) {}

Watchdog::~Watchdog() {
  dismissal_.set_value();
  thread_.join();
}

}  // namespace shardops
