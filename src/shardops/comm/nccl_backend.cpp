#include "shardops/comm/backend.hpp"

#ifdef SHARDOPS_NCCL

#include <chrono>
#include <cstring>
#include <deque>
#include <exception>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "shardops/comm/nccl_communicator.hpp"
#include "shardops/comm/watchdog.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops::nccl {
namespace {

/// NCCL blocks until the peers come when it makes a communicator, first meets a peer, or destroys a communicator. Such
/// a call gets a thread of its own, so that this one still hears of a stop. It must own all that it uses.
std::future<void> in_background(std::function<void()> call) {
  int device = 0;
  check_gpu(SHARDOPS_GPU(GetDevice)(&device), "asking for the current GPU");
  std::packaged_task<void()> task([device, call = std::move(call)]() mutable {
    check_gpu(SHARDOPS_GPU(SetDevice)(device), "choosing the GPU");
    std::exchange(call, nullptr)();  // what it owns is let go before the result is ready
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

/// Throws what the call threw.
bool has_returned(std::future<void>& call) {
  if (call.wait_for(std::chrono::microseconds(100)) != std::future_status::ready) return false;
  call.get();
  return true;
}

void await(std::future<void> call) {
  while (!has_returned(call)) heartbeat();
}

/// Collective. Polls until `is_done` on every rank. If it throws on one, all throw, also those that are still waiting.
void await_on_all(Group const& group, FunctionRef<bool()> is_done) {
  auto const deadline = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  for (bool done = false; group.min(Index{done}) == 0;) {
    group.agree([&] {
      done = done || is_done();
      if (!done && std::chrono::steady_clock::now() > deadline) throw RunError("NCCL did not answer in 3 minutes");
    });
  }
}

/// Collective. Makes a communicator, and tries it by passing a word round the ring. Throws RunError on all ranks or
/// none.
std::shared_ptr<Communicator> open_communicator(Group const& group) {
  int const ranks = group.size();
  int const rank = group.rank();
  int const left = (rank + ranks - 1) % ranks;
  ncclUniqueId id{};
  Buffer<int> words;
  group.agree([&] {
    if (rank == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    words = to_device("shardops::comm::probe", std::vector<int>{rank, -1});
  });
  std::string const bytes = group.broadcast(std::string(reinterpret_cast<char const*>(&id), sizeof id), 0);
  std::memcpy(&id, bytes.data(), sizeof id);
  group.barrier();  // the broadcast may need the root's MPI to reach the others

  auto communicator = std::make_shared<Communicator>();
  auto const on_all = [&](std::function<void()> const& call) {
    std::future<void> result;
    group.agree([&] { result = in_background(call); });
    await_on_all(group, [&] { return has_returned(result); });
  };
  try {
    on_all([=] { communicator->join(id, ranks, rank); });
    on_all([=] { communicator->post({{(rank + 1) % ranks, words.data(), 1}}, {{left, words.data() + 1, 1}}); });
    std::optional<Event> end;
    await_on_all(group, [&] {
      if (!end) end.emplace(side_stream());
      communicator->check();
      if (!end->has_passed()) return false;
      if (to_host(Space(), words.data(), 2)[1] != left) throw RunError("NCCL delivered a wrong value");
      return true;
    });
  } catch (RunError const& error) {
    communicator->abort(error.what());
    throw;
  }
  return communicator;
}

class NcclBackend : public CommBackend, public std::enable_shared_from_this<NcclBackend> {
 public:
  explicit NcclBackend(Group const& group) : communicator_(open_communicator(group)) {}
  NcclBackend(NcclBackend const&) = delete;
  NcclBackend& operator=(NcclBackend const&) = delete;

  ~NcclBackend() override {
    try {
      if (std::uncaught_exceptions() == 0) {
        drain(0, [] {});  // a failure here has no caller to go to, and is left to the watchdog
        await(in_background([communicator = communicator_] { communicator->leave(); }));
      }
    } catch (std::exception const&) {  // it has been aborted already, or is now
    }
    communicator_->abort("its communicator was dropped");
  }

  std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                 std::vector<Receive> const& receives) override {
    std::size_t const known = destinations_.size() + sources_.size();
    for (Send const& message : sends) destinations_.insert(message.peer);
    for (Receive const& message : receives) sources_.insert(message.peer);
    checked([&] {
      drain(most_in_flight - 1, [&] { communicator_->check(); });
      Event(stream_of(space)).hold_back(side_stream());
      if (destinations_.size() + sources_.size() == known) return communicator_->post(sends, receives);
      await(in_background([communicator = communicator_, sends, receives] { communicator->post(sends, receives); }));
    });
    in_flight_.push_back(std::make_shared<Event>(side_stream()));
    return std::make_unique<StreamRequest>(shared_from_this(), stream_of(space), in_flight_.back());
  }

 private:
  /// Its wait holds back the stream, and not the host.
  class StreamRequest : public Request {
   public:
    StreamRequest(std::shared_ptr<NcclBackend> backend, Stream stream, std::shared_ptr<Event> end)
        : backend_(std::move(backend)), stream_(stream), end_(std::move(end)) {}
    StreamRequest(StreamRequest const&) = delete;
    StreamRequest& operator=(StreamRequest const&) = delete;

    ~StreamRequest() override {
      if (end_) backend_->communicator_->abort("it was dropped unfinished");
    }

    bool arrived() override { return true; }
    void finish() override {
      backend_->checked([&] { std::exchange(end_, nullptr)->hold_back(stream_); });
    }

   private:
    std::shared_ptr<NcclBackend> backend_;
    Stream stream_;
    std::shared_ptr<Event> end_;
  };

  /// How far the host may run ahead. With its queue full, NCCL would block where it cannot be aborted.
  static constexpr std::size_t most_in_flight = 8;

  void drain(std::size_t most, FunctionRef<void()> meanwhile) {
    for (; in_flight_.size() > most; in_flight_.pop_front()) {
      for (; !in_flight_.front()->has_passed(); heartbeat()) meanwhile();
    }
  }

  void checked(FunctionRef<void()> work) {
    try {
      work();
      communicator_->check();
    } catch (RunError const& error) {
      ask_transfer_monitor(error.what());
      communicator_->abort(error.what());
      throw;
    }
  }

  std::shared_ptr<Communicator> communicator_;
  std::set<int> destinations_;
  std::set<int> sources_;
  std::deque<std::shared_ptr<Event>> in_flight_;
  Watchdog watchdog_{[this] { return communicator_->failure(); },
                     [this] { communicator_->abort("the job is ending"); }};
};

}  // namespace
}  // namespace shardops::nccl

namespace shardops {

bool has_nccl() { return true; }

std::shared_ptr<CommBackend> make_nccl_backend(Group const& group) {
  return std::make_shared<nccl::NcclBackend>(group);
}

}  // namespace shardops

#else

namespace shardops {

bool has_nccl() { return false; }

std::shared_ptr<CommBackend> make_nccl_backend(Group const& /*group*/) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace shardops

#endif
