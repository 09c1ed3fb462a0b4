#include "shardops/comm/backend.hpp"

#ifdef SHARDOPS_NCCL

#if defined(KOKKOS_ENABLE_HIP) && !__has_include(<nccl.h>)
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif

#include <cstring>
#include <exception>
#include <string>
#include <utility>

#include "shardops/exec/gpu_api.hpp"

namespace shardops {
namespace {

using Stream = SHARDOPS_GPU(Stream_t);

void check_nccl(ncclResult_t status, char const* what) {
  if (status != ncclSuccess) throw RunError(std::string(what) + " failed: " + ncclGetErrorString(status));
}

/// The end of the work that is on a stream now.
class Event {
 public:
  explicit Event(Stream stream) {
    check_gpu(SHARDOPS_GPU(EventCreateWithFlags)(&event_, SHARDOPS_GPU(EventDisableTiming)), "creating an event");
    check_gpu(SHARDOPS_GPU(EventRecord)(event_, stream), "recording an event");
  }
  Event(Event const&) = delete;
  Event& operator=(Event const&) = delete;
  ~Event() { static_cast<void>(SHARDOPS_GPU(EventDestroy)(event_)); }

  void hold_back(Stream stream) const {
    check_gpu(SHARDOPS_GPU(StreamWaitEvent)(stream, event_, 0), "ordering two streams");
  }

  bool has_passed() const {
    auto const status = SHARDOPS_GPU(EventQuery)(event_);
    if (status == SHARDOPS_GPU(ErrorNotReady)) return false;
    check_gpu(status, "a transfer");
    return true;
  }

 private:
  SHARDOPS_GPU(Event_t) event_{};
};

/// Transfers branch off the Kokkos stream onto this one, so that they overlap the kernels. All communicators share
/// it, which gives their calls the one order that NCCL needs.
Stream side_stream() {
  static Stream const stream = [] {
    Stream made{};
    check_gpu(SHARDOPS_GPU(StreamCreateWithFlags)(&made, SHARDOPS_GPU(StreamNonBlocking)), "creating a stream");
    return made;
  }();
  return stream;
}

class Communicator {
 public:
  explicit Communicator(Group const& group) {
    if (group.size() == 1) return;
    ncclUniqueId id{};
    group.agree([&] {
      if (group.rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    });
    std::string const bytes = group.broadcast(std::string(reinterpret_cast<char const*>(&id), sizeof id), 0);
    std::memcpy(&id, bytes.data(), sizeof id);
    check_nccl(ncclCommInitRank(&handle_, group.size(), id, group.rank()), "ncclCommInitRank");
  }
  Communicator(Communicator const&) = delete;
  Communicator& operator=(Communicator const&) = delete;

  ~Communicator() {
    if (std::uncaught_exceptions() > 0) abort("its communicator was dropped");
    if (handle_ != nullptr) ncclCommDestroy(handle_);
  }

  ncclComm_t handle() const {
    if (handle_ == nullptr) throw RunError("an earlier NCCL transfer failed: " + cause_);
    return handle_;
  }

  /// Ends its kernels, which would otherwise hang every later fence. The cause is kept for the other transfers in
  /// request, as any of them may be the one that is awaited first.
  void abort(char const* cause) {
    if (handle_ == nullptr) return;
    ncclCommAbort(std::exchange(handle_, nullptr));
    cause_ = cause;
  }

 private:
  ncclComm_t handle_ = nullptr;
  std::string cause_;
};

class NcclRequest : public Request {
 public:
  explicit NcclRequest(std::shared_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}
  NcclRequest(NcclRequest const&) = delete;
  NcclRequest& operator=(NcclRequest const&) = delete;

  ~NcclRequest() override {
    if (!arrived_) communicator_->abort("it was dropped unfinished");
  }

  bool arrived() override {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator_->handle(), &state), "ncclCommGetAsyncError");
    if (state != ncclSuccess) communicator_->abort(ncclGetErrorString(state));
    check_nccl(state, "an NCCL transfer");
    return arrived_ = end_.has_passed();
  }

 private:
  std::shared_ptr<Communicator> communicator_;
  Event end_{side_stream()};
  bool arrived_ = false;
};

class NcclBackend : public CommBackend {
 public:
  explicit NcclBackend(Group const& group) : communicator_(std::make_shared<Communicator>(group)) {}

  std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                 std::vector<Receive> const& receives) override {
    auto* const handle = communicator_->handle();
    Event(stream_of(space)).hold_back(side_stream());
    check_nccl(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t status = ncclSuccess;
    for (Send const& message : sends) {
      if (status == ncclSuccess)
        status = ncclSend(message.data, message.bytes, ncclInt8, message.peer, handle, side_stream());
    }
    for (Receive const& message : receives) {
      if (status == ncclSuccess)
        status = ncclRecv(message.data, message.bytes, ncclInt8, message.peer, handle, side_stream());
    }
    // The group is closed even after a failure.
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
    check_nccl(status, "ncclSend or ncclRecv");
    return std::make_unique<NcclRequest>(communicator_);
  }

 private:
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace

bool has_nccl() { return true; }

std::shared_ptr<CommBackend> make_nccl_backend(Group const& group) { return std::make_shared<NcclBackend>(group); }

}  // namespace shardops

#else

namespace shardops {

bool has_nccl() { return false; }

std::shared_ptr<CommBackend> make_nccl_backend(Group const& /*group*/) {
  throw std::logic_error("this build has no NCCL");
}

}  // namespace shardops

#endif
