#include <exception>
#include <utility>

#include "shardops/comm/backend.hpp"
#include "shardops/comm/comm.hpp"
#include "shardops/core/heartbeat.hpp"

namespace shardops {

struct Transfer::State {
  explicit State(std::unique_ptr<Request> started) : request(std::move(started)) {}

  /// A heartbeat may come from inside a kernel, so an error is kept for wait().
  void poll() {
    try {
      over = over || request->arrived();
    } catch (std::exception const&) {
      error = std::current_exception();
      over = true;
    }
  }

  std::unique_ptr<Request> request;
  bool over = false;
  std::exception_ptr error;
  HeartbeatListener listener{[this] { poll(); }};
};

Transfer::Transfer() = default;
Transfer::Transfer(std::unique_ptr<Request> request) : state_(std::make_unique<State>(std::move(request))) {}
Transfer::Transfer(Transfer&& other) noexcept = default;
Transfer& Transfer::operator=(Transfer&& other) noexcept = default;
Transfer::~Transfer() = default;

void Transfer::wait() {
  auto const state = std::move(state_);
  if (!state) return;
  for (state->poll(); !state->over; state->poll()) heartbeat();
  if (state->error) std::rethrow_exception(state->error);
  state->request->finish();
}

}  // namespace shardops
