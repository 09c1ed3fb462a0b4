#pragma once

// A wait that is ordered on a stream lets the host run on to its next fence, where it has no heartbeat, and where it
// stays for ever if the transfer has failed or its peer has stopped. So another thread looks out for both.

#include <functional>
#include <future>
#include <string>
#include <thread>

namespace shardops {

/// Says whether to abort the transfers under way, after which what they were to deliver must not be used. `failure`
/// is empty unless one has failed. It is called from any thread, but from one at a time.
using TransferMonitor = std::function<bool(std::string const& failure)>;

/// When it returns, the monitor before is no longer being called.
void set_transfer_monitor(TransferMonitor monitor);
/// False where there is no monitor.
bool ask_transfer_monitor(std::string const& failure);

/// A thread that puts `failure()` to the monitor 20 times a second, and calls `abort` if that says so. Without a
/// monitor nobody would know that the results are void, so a failure that lasts for 10 seconds ends the process.
class Watchdog {
 public:
  Watchdog(std::function<std::string()> failure, std::function<void()> abort);
  Watchdog(Watchdog const&) = delete;
  Watchdog& operator=(Watchdog const&) = delete;
  ~Watchdog();

 private:
  std::promise<void> dismissal_;
  std::thread thread_;
};

}  // namespace shardops
