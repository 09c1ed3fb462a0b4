#pragma once

// The calls of NCCL and RCCL, and the stream that they run on. Private to nccl_backend.cpp.

#include <exception>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "shardops/comm/message.hpp"
#include "shardops/core/function_ref.hpp"
#include "shardops/exec/gpu_api.hpp"

#if defined(KOKKOS_ENABLE_HIP) && !__has_include(<nccl.h>)
#include <rccl/rccl.h>
#else
#include <nccl.h>
#endif

namespace shardops::nccl {

using Stream = SHARDOPS_GPU(Stream_t);

inline void check_nccl(ncclResult_t status, char const* what) {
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
inline Stream side_stream() {
  static Stream const stream = [] {
    Stream made{};
    check_gpu(SHARDOPS_GPU(StreamCreateWithFlags)(&made, SHARDOPS_GPU(StreamNonBlocking)), "creating a stream");
    return made;
  }();
  return stream;
}

/// Any thread may use it.
class Communicator {
 public:
  void join(ncclUniqueId const& id, int ranks, int rank) {
    use([&](ncclComm_t& handle) {
      ncclComm_t made = nullptr;
      check_nccl(ncclCommInitRank(&made, ranks, id, rank), "ncclCommInitRank");
      handle = made;
    });
  }

  void post(std::vector<Send> const& sends, std::vector<Receive> const& receives) {
    use([&](ncclComm_t& handle) {
      Stream const stream = side_stream();
      check_nccl(ncclGroupStart(), "ncclGroupStart");
      ncclResult_t status = ncclSuccess;
      for (Send const& each : sends) {
        if (status == ncclSuccess) status = ncclSend(each.data, each.bytes, ncclInt8, each.peer, handle, stream);
      }
      for (Receive const& each : receives) {
        if (status == ncclSuccess) status = ncclRecv(each.data, each.bytes, ncclInt8, each.peer, handle, stream);
      }
      // The group is closed even after a failure.
      check_nccl(ncclGroupEnd(), "ncclGroupEnd");
      check_nccl(status, "ncclSend or ncclRecv");
    });
  }

  void leave() {
    use([](ncclComm_t& handle) { ncclCommDestroy(std::exchange(handle, nullptr)); });
  }

  /// Empty unless there is an asynchronous error.
  std::string failure() {
    std::lock_guard const lock(mutex_);
    ncclResult_t const state = async_error();
    return state == ncclSuccess ? "" : std::string("an NCCL transfer failed: ") + ncclGetErrorString(state);
  }

  /// Throws RunError if it has failed or been aborted.
  void check() {
    if (std::string const text = failure(); !text.empty()) throw RunError(text);
    std::lock_guard const lock(mutex_);
    if (!cause_.empty()) throw RunError("an earlier NCCL transfer failed: " + cause_);
  }

  /// Ends its kernels, which would otherwise hang every later fence. The first cause is kept for the other transfers.
  void abort(char const* cause) {
    std::lock_guard const lock(mutex_);
    if (cause_.empty()) cause_ = async_error() == ncclSuccess ? cause : ncclGetErrorString(async_error());
    if (handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
  }

 private:
  ncclResult_t async_error() const {
    ncclResult_t state = ncclSuccess;
    ncclResult_t const status = handle_ == nullptr ? ncclSuccess : ncclCommGetAsyncError(handle_, &state);
    return status == ncclSuccess ? state : status;
  }

  /// NCCL allows no abort during a call, so the call takes the handle away, and the abort follows when it is back.
  void use(FunctionRef<void(ncclComm_t&)> call) {
    std::unique_lock lock(mutex_);
    if (!cause_.empty()) throw RunError("an earlier NCCL transfer failed: " + cause_);
    ncclComm_t handle = std::exchange(handle_, nullptr);
    lock.unlock();
    std::exception_ptr error;
    try {
      call(handle);
    } catch (std::exception const&) {
      error = std::current_exception();
    }
    lock.lock();
    handle_ = handle;
    if (!cause_.empty() && handle_ != nullptr) ncclCommAbort(std::exchange(handle_, nullptr));
    if (error) std::rethrow_exception(error);
  }

  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;
  std::string cause_;
};

}  // namespace shardops::nccl
