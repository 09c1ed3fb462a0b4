#pragma once

// A stand-in for the part of NCCL that the transport uses. It carries the calls over MPI, and holds them to NCCL's
// rules: groups run one after another in call order, a send ends only when it has met its receive, and counts match.
//
// These variables name a rank whose new communicators go wrong:
//   NCCL_DOUBLE_REFUSES_ON   ncclCommInitRank fails
//   NCCL_DOUBLE_BROKEN_ON    the first group has an asynchronous error
//   NCCL_DOUBLE_FAILS_ON     the second has, which is the first after the transport's probe
//   NCCL_DOUBLE_STALLS_ON    the second never ends, and has no error

#include <cstddef>

#include "shardops/exec/gpu_api.hpp"

#ifndef SHARDOPS_GPU
// A host build needs streams and events too.
#define SHARDOPS_GPU(name) host##name

enum hostError_t { hostSuccess, hostErrorNotReady };
using hostStream_t = struct HostStream*;
using hostEvent_t = struct HostEvent*;
constexpr unsigned hostEventDisableTiming = 2;
constexpr unsigned hostStreamNonBlocking = 1;

hostError_t hostGetDevice(int* device);
hostError_t hostSetDevice(int device);
hostError_t hostStreamCreateWithFlags(hostStream_t* stream, unsigned flags);
hostError_t hostStreamWaitEvent(hostStream_t stream, hostEvent_t event, unsigned flags);
hostError_t hostEventCreateWithFlags(hostEvent_t* event, unsigned flags);
hostError_t hostEventRecord(hostEvent_t event, hostStream_t stream);
hostError_t hostEventQuery(hostEvent_t event);
hostError_t hostEventDestroy(hostEvent_t event);

namespace shardops {
inline hostStream_t stream_of(Space const& /*space*/) { return nullptr; }
inline void check_gpu(hostError_t status, char const* what) {
  if (status != hostSuccess) throw RunError(what);
}
}  // namespace shardops
#endif

enum ncclResult_t { ncclSuccess, ncclInvalidArgument, ncclInvalidUsage, ncclRemoteError };
enum ncclDataType_t { ncclInt8 };
using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  int root;
  int tag;
};

char const* ncclGetErrorString(ncclResult_t result);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclSend(void const* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      SHARDOPS_GPU(Stream_t) stream);
ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      SHARDOPS_GPU(Stream_t) stream);

namespace nccl_double {

/// How long a group may wait for its peers before it counts as deadlocked.
void set_deadlock_seconds(double seconds);

}  // namespace nccl_double
