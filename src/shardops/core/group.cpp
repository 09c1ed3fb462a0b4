#include "shardops/core/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <limits>
#include <new>

#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/core/shape.hpp"

namespace shardops {
namespace {

/// Polls rather than blocks, so that a waiting rank still hears of a stop.
void complete(char const* call, FunctionRef<int(MPI_Request*)> start) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(start(&request), call);
  for (int done = 0; done == 0; heartbeat()) check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
}

int as_count(std::size_t count) {
  if (count > std::numeric_limits<int>::max()) throw RunError("a control message has more than 2^31 elements");
  return static_cast<int>(count);
}

MPI_Comm duplicate(MPI_Comm communicator) {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized == 0) throw InputError("MPI is not initialized: call MPI_Init_thread first");
  if (communicator == MPI_COMM_NULL) throw InputError("the communicator is MPI_COMM_NULL");
  MPI_Comm copy = MPI_COMM_NULL;
  complete("MPI_Comm_idup", [&](MPI_Request* request) { return MPI_Comm_idup(communicator, &copy, request); });
  return copy;
}

void release(MPI_Comm* communicator) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  // Freeing is collective, and the other ranks may not be unwinding.
  if (finalized == 0 && std::uncaught_exceptions() == 0) MPI_Comm_free(communicator);
  delete communicator;
}

}  // namespace

void check_mpi(int status, char const* call) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw RunError(fmt::format("{} failed: {}", call, text.substr(0, length)));
}

Group::Group(MPI_Comm communicator) : Group(Adopt{}, duplicate(communicator)) {}

Group::Group(Adopt /*tag*/, MPI_Comm owned) : communicator_(new MPI_Comm(owned), release) {
  MPI_Comm_set_errhandler(owned, MPI_ERRORS_RETURN);
  MPI_Comm_rank(owned, &rank_);
  MPI_Comm_size(owned, &size_);
}

Group Group::split(int color, int key) const {
  barrier();  // the split blocks, so wait for the others where a stop is still heard
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split(mpi(), color, key, &part), "MPI_Comm_split");
  return {Adopt{}, part};
}

Group Group::node() const {
  barrier();
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(mpi(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part), "MPI_Comm_split_type");
  return {Adopt{}, part};
}

void Group::barrier() const {
  if (size_ > 1) complete("MPI_Ibarrier", [&](MPI_Request* request) { return MPI_Ibarrier(mpi(), request); });
}

void Group::all_gather_bytes(void const* own, std::size_t bytes, void* all) const {
  if (bytes == 0) return;
  int const count = as_count(bytes);
  complete("MPI_Iallgather", [&](MPI_Request* request) {
    return MPI_Iallgather(own, count, MPI_BYTE, all, count, MPI_BYTE, mpi(), request);
  });
}

void Group::reduce(void* values, Index count, MPI_Datatype type, MPI_Op operation) const {
  if (size_ == 1 || count == 0) return;
  complete("MPI_Iallreduce", [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, values, as_count(count), type, operation, mpi(), request);
  });
}

void Group::sum(double* values, Index count) const { reduce(values, count, MPI_DOUBLE, MPI_SUM); }
void Group::sum(Index* values, Index count) const { reduce(values, count, MPI_INT64_T, MPI_SUM); }

double Group::max(double value) const {
  reduce(&value, 1, MPI_DOUBLE, MPI_MAX);
  return value;
}

Index Group::max(Index value) const {
  reduce(&value, 1, MPI_INT64_T, MPI_MAX);
  return value;
}

Index Group::min(Index value) const {
  reduce(&value, 1, MPI_INT64_T, MPI_MIN);
  return value;
}

std::string Group::broadcast(std::string text, int root) const {
  auto const send = [&](void* data, std::size_t bytes) {
    complete("MPI_Ibcast",
             [&](MPI_Request* request) { return MPI_Ibcast(data, as_count(bytes), MPI_BYTE, root, mpi(), request); });
  };
  std::size_t length = text.size();
  send(&length, sizeof length);
  text.resize(length);
  if (length > 0) send(text.data(), length);
  return text;
}

void Group::agree(FunctionRef<void()> work) const {
  std::string kind;
  std::string key;
  std::string message;
  try {
    work();
  } catch (InputError const& error) {
    kind = "input";
    key = error.key();
    message = error.what();
  } catch (std::bad_alloc const&) {
    kind = "run";
    message = fmt::format("rank {} ran out of memory", rank_);
  } catch (std::exception const& error) {
    kind = "run";
    message = error.what();
  }
  auto const first = static_cast<int>(min(kind.empty() ? size_ : rank_));
  if (first == size_) return;
  kind = broadcast(kind, first);
  key = broadcast(key, first);
  message = broadcast(message, first);
  if (kind == "input") throw InputError(key, message);
  throw RunError(message);
}

void Group::require_same(std::string const& key, std::vector<Index> const& values) const {
  if (size_ == 1) return;
  auto const show = [](std::vector<Index> const& list) {
    return list.size() == 1 ? std::to_string(list[0]) : to_string(list);
  };
  std::string const first = broadcast(show(values), 0);
  agree([&] {
    if (show(values) == first) return;
    throw InputError(key, fmt::format("{} must be the same on every rank, but is {} on rank 0 and {} on rank {}", key,
                                      first, show(values), rank_));
  });
}

void Group::require_same(std::string const& key, double value) const {
  if (size_ == 1) return;
  auto const all = all_gather(value);
  auto const other = std::find_if(
      all.begin(), all.end(), [&](double each) { return each != all[0] && !(std::isnan(each) && std::isnan(all[0])); });
  if (other == all.end()) return;
  throw InputError(key, fmt::format("{} must be the same on every rank, but is {} on rank 0 and {} on rank {}", key,
                                    all[0], *other, other - all.begin()));
}

}  // namespace shardops
