#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "shardops/exec/copy.hpp"

struct ncclComm {
  std::vector<int> world_ranks;
  int tag = 0;
  int failing_group = 0;
  int stalling_group = 0;
  int groups = 0;
  ncclResult_t error = ncclSuccess;
};

namespace {

using shardops::Index;

struct Operation {
  ncclComm_t comm;
  int peer;
  void const* source;
  void* target;
  Index bytes;
  std::vector<char> wire = {};
  MPI_Request request = MPI_REQUEST_NULL;
  bool started = false;
};

using Group = std::list<Operation>;

thread_local Group open_group;
thread_local int group_depth = 0;
/// For the communicators, and for all below.
std::mutex mutex;
std::deque<Group> queue;
/// Of groups, since the start.
Index finished = 0;
double head_since = 0;
double deadlock_seconds = 200;
/// MPI may still read what a failed group was sending.
Group abandoned;

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

void start_send(Operation& send) {
  send.wire.resize(send.bytes);
  if (shardops::memory_is_host) {
    std::copy_n(static_cast<char const*>(send.source), send.bytes, send.wire.data());
  } else {
    shardops::copy_to_host(shardops::Space(), send.wire.data(), send.source, send.bytes);
  }
  MPI_Issend(send.wire.data(), static_cast<int>(send.bytes), MPI_BYTE, send.comm->world_ranks[send.peer],
             send.comm->tag, MPI_COMM_WORLD, &send.request);
  send.started = true;
}

bool try_receive(Operation& receive) {
  int const source = receive.comm->world_ranks[receive.peer];
  int found = 0;
  MPI_Status status;
  MPI_Iprobe(source, receive.comm->tag, MPI_COMM_WORLD, &found, &status);
  if (found == 0) return false;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  receive.wire.resize(bytes);
  MPI_Recv(receive.wire.data(), bytes, MPI_BYTE, source, receive.comm->tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (bytes != receive.bytes) {
    receive.comm->error = ncclInvalidUsage;
  } else if (shardops::memory_is_host) {
    std::copy_n(receive.wire.data(), bytes, static_cast<char*>(receive.target));
  } else {
    shardops::copy_to_device(shardops::Space(), receive.target, receive.wire.data(), bytes);
  }
  return true;
}

void advance(Group& group) {
  // A receive that has to wait holds back the later ones from its peer, as there are no tags.
  std::vector<std::pair<ncclComm_t, int>> waiting;
  group.remove_if([&](Operation& operation) {
    if (operation.source != nullptr) {
      if (!operation.started) start_send(operation);
      int done = 0;
      MPI_Test(&operation.request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    }
    std::pair const channel(operation.comm, operation.peer);
    if (std::find(waiting.begin(), waiting.end(), channel) == waiting.end() && try_receive(operation)) return true;
    waiting.push_back(channel);
    return false;
  });
}

bool is_stuck(Group const& group) {
  if (group.empty()) return false;
  ncclComm const& comm = *group.front().comm;
  return comm.error != ncclSuccess || (comm.stalling_group > 0 && comm.groups >= comm.stalling_group);
}

/// A failed group stays at the head, as its kernel would, until its communicator is aborted.
void advance_queue() {
  for (; !queue.empty(); queue.pop_front(), ++finished, head_since = MPI_Wtime()) {
    if (is_stuck(queue.front())) return;
    advance(queue.front());
    if (queue.front().empty()) continue;
    if (MPI_Wtime() - head_since > deadlock_seconds) queue.front().front().comm->error = ncclRemoteError;
    return;
  }
}

/// Blocks, with no heartbeat, until that many groups have ended, or the next has failed.
void await_groups(Index count) {
  for (;; std::this_thread::yield()) {
    std::lock_guard const lock(mutex);
    advance_queue();
    if (finished >= count || queue.front().front().comm->error != ncclSuccess) return;
  }
}

ncclResult_t enqueue(Operation const& operation) {
  if (operation.peer < 0 || operation.peer >= static_cast<int>(operation.comm->world_ranks.size()))
    return ncclInvalidArgument;
  if (operation.source == nullptr && operation.target == nullptr) return ncclInvalidArgument;
  ncclGroupStart();
  open_group.push_back(operation);
  return ncclGroupEnd();
}

bool is_named_by(char const* variable) {
  char const* const rank = std::getenv(variable);
  return rank != nullptr && std::to_string(world_rank()) == rank;
}

}  // namespace

void nccl_double::set_deadlock_seconds(double seconds) { deadlock_seconds = seconds; }

char const* ncclGetErrorString(ncclResult_t result) {
  constexpr char const* texts[] = {"no error", "invalid argument", "invalid usage", "a peer does not answer"};
  return texts[result];
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  *id = {world_rank(), 2 * (made++ * size + world_rank())};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  std::vector<int> members(ranks, id.root);
  if (world_rank() == id.root) {
    for (int joined = 1; joined < ranks; ++joined) {
      int place = 0;
      MPI_Status status;
      MPI_Recv(&place, 1, MPI_INT, MPI_ANY_SOURCE, id.tag, MPI_COMM_WORLD, &status);
      members.at(place) = status.MPI_SOURCE;
    }
    for (int const member : members) {
      if (member != id.root) MPI_Send(members.data(), ranks, MPI_INT, member, id.tag, MPI_COMM_WORLD);
    }
  } else {
    MPI_Send(&rank, 1, MPI_INT, id.root, id.tag, MPI_COMM_WORLD);
    MPI_Recv(members.data(), ranks, MPI_INT, id.root, id.tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (is_named_by("NCCL_DOUBLE_REFUSES_ON")) return ncclInvalidUsage;
  *comm = new ncclComm{members, id.tag + 1};
  if (is_named_by("NCCL_DOUBLE_BROKEN_ON")) (*comm)->failing_group = 1;
  if (is_named_by("NCCL_DOUBLE_FAILS_ON")) (*comm)->failing_group = 2;
  if (is_named_by("NCCL_DOUBLE_STALLS_ON")) (*comm)->stalling_group = 2;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  std::lock_guard const lock(mutex);
  *error = comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  std::lock_guard const lock(mutex);
  for (Group& group : queue) {
    if (!group.empty() && group.front().comm == comm) abandoned.splice(abandoned.end(), group);
  }
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  std::lock_guard const lock(mutex);
  // The real one would wait for ever.
  auto const uses_it = [&](Group const& group) { return !group.empty() && group.front().comm == comm; };
  if (comm->error != ncclSuccess || std::any_of(queue.begin(), queue.end(), uses_it)) MPI_Abort(MPI_COMM_WORLD, 99);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  if (--group_depth > 0 || open_group.empty()) return ncclSuccess;
  std::unique_lock lock(mutex);
  ncclComm& comm = *open_group.front().comm;
  if (++comm.groups == comm.failing_group) comm.error = ncclRemoteError;
  if (comm.groups == comm.stalling_group) std::fputs("nccl_double: stalled\n", stderr);
  if (queue.empty()) head_since = MPI_Wtime();
  queue.push_back(std::move(open_group));
  open_group.clear();
  if (!shardops::memory_is_host) {
    // A GPU's own events know nothing of this queue, so there the call blocks.
    Index const count = finished + static_cast<Index>(queue.size());
    lock.unlock();
    Kokkos::fence();
    await_groups(count);
  }
  return ncclSuccess;
}

ncclResult_t ncclSend(void const* data, std::size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t comm,
                      SHARDOPS_GPU(Stream_t) /*stream*/) {
  return enqueue({comm, peer, data, nullptr, static_cast<Index>(count)});
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t comm,
                      SHARDOPS_GPU(Stream_t) /*stream*/) {
  return enqueue({comm, peer, nullptr, data, static_cast<Index>(count)});
}

#if !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP)

struct HostStream {};

struct HostEvent {
  Index groups_before = 0;
};

hostError_t hostGetDevice(int* device) {
  *device = 0;
  return hostSuccess;
}

hostError_t hostSetDevice(int /*device*/) { return hostSuccess; }

hostError_t hostStreamCreateWithFlags(hostStream_t* stream, unsigned /*flags*/) {
  static HostStream side;
  *stream = &side;
  return hostSuccess;
}

// Host kernels run as they are launched, so to hold them back is to block, as a GPU's next fence would.
hostError_t hostStreamWaitEvent(hostStream_t stream, hostEvent_t event, unsigned /*flags*/) {
  if (stream == nullptr) await_groups(event->groups_before);
  return hostSuccess;
}

hostError_t hostEventCreateWithFlags(hostEvent_t* event, unsigned /*flags*/) {
  *event = new HostEvent;
  return hostSuccess;
}

hostError_t hostEventRecord(hostEvent_t event, hostStream_t stream) {
  std::lock_guard const lock(mutex);
  event->groups_before = stream == nullptr ? 0 : finished + static_cast<Index>(queue.size());
  return hostSuccess;
}

hostError_t hostEventQuery(hostEvent_t event) {
  std::lock_guard const lock(mutex);
  advance_queue();
  return finished >= event->groups_before ? hostSuccess : hostErrorNotReady;
}

hostError_t hostEventDestroy(hostEvent_t event) {
  delete event;
  return hostSuccess;
}

#endif
