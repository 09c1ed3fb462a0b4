#include "shardops/core/heartbeat.hpp"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

namespace shardops {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::microseconds interval{100};

struct Pulse {
  std::vector<std::function<void()> const*> listeners;
  Clock::time_point next;
  bool beating = false;
  Progress const* outermost = nullptr;
};

thread_local Pulse pulse;

}  // namespace

void heartbeat() {
  if (pulse.listeners.empty() || pulse.beating || Clock::now() < pulse.next) return;
  pulse.beating = true;
  // By index, as a listener may add another.
  for (auto i = pulse.listeners.size(); i-- > 0;) (*pulse.listeners[i])();
  pulse.beating = false;
  pulse.next = Clock::now() + interval;
}

HeartbeatListener::HeartbeatListener(std::function<void()> listen) : listen_(std::move(listen)) {
  pulse.listeners.push_back(&listen_);
}

HeartbeatListener::~HeartbeatListener() {
  auto& listeners = pulse.listeners;
  listeners.erase(std::remove(listeners.begin(), listeners.end(), &listen_), listeners.end());
}

Progress::Progress(Index total) : total_(total) {
  if (pulse.outermost == nullptr) pulse.outermost = this;
}

Progress::~Progress() {
  if (pulse.outermost == this) pulse.outermost = nullptr;
}

void Progress::advance(Index done) {
  done_.fetch_add(done, std::memory_order_relaxed);
  heartbeat();
}

std::optional<double> Progress::current() {
  Progress const* const progress = pulse.outermost;
  if (progress == nullptr || progress->total_ <= 0) return std::nullopt;
  return std::min(1.0, static_cast<double>(progress->done_.load()) / static_cast<double>(progress->total_));
}

}  // namespace shardops
