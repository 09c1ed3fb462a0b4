#include <fmt/format.h>

#include <exception>
#include <limits>

#include "shardops/core/error.hpp"
#include "shardops/core/group.hpp"
#include "shardops/core/group_backend.hpp"
#include "shardops/core/heartbeat.hpp"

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

class MpiGroup final : public GroupBackend {
 public:
  explicit MpiGroup(MPI_Comm owned) : communicator_(owned) {
    MPI_Comm_set_errhandler(owned, MPI_ERRORS_RETURN);
    MPI_Comm_rank(owned, &rank_);
    MPI_Comm_size(owned, &size_);
  }
  MpiGroup(MpiGroup const&) = delete;
  MpiGroup& operator=(MpiGroup const&) = delete;
  ~MpiGroup() override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    // Freeing is collective, and the other ranks may not be unwinding.
    if (finalized == 0 && std::uncaught_exceptions() == 0) MPI_Comm_free(&communicator_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  MPI_Comm mpi() const override { return communicator_; }

  std::shared_ptr<GroupBackend> split(int color, int key) override {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split(communicator_, color, key, &part), "MPI_Comm_split");
    return std::make_shared<MpiGroup>(part);
  }

  std::shared_ptr<GroupBackend> node() override {
    MPI_Comm part = MPI_COMM_NULL;
    check_mpi(MPI_Comm_split_type(communicator_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &part),
              "MPI_Comm_split_type");
    return std::make_shared<MpiGroup>(part);
  }

  void all_gather(void const* own, std::size_t bytes, void* all) override {
    int const count = as_count(bytes);
    complete("MPI_Iallgather", [&](MPI_Request* request) {
      return MPI_Iallgather(own, count, MPI_BYTE, all, count, MPI_BYTE, communicator_, request);
    });
  }

  void barrier() override {
    complete("MPI_Ibarrier", [&](MPI_Request* request) { return MPI_Ibarrier(communicator_, request); });
  }

  void reduce(double* values, Index count, Reduction reduction) override {
    all_reduce(values, count, MPI_DOUBLE, reduction);
  }
  void reduce(Index* values, Index count, Reduction reduction) override {
    all_reduce(values, count, MPI_INT64_T, reduction);
  }

  void broadcast(void* data, std::size_t bytes, int root) override {
    complete("MPI_Ibcast", [&](MPI_Request* request) {
      return MPI_Ibcast(data, as_count(bytes), MPI_BYTE, root, communicator_, request);
    });
  }

  void all_to_all(Index* values) override {
    complete("MPI_Ialltoall", [&](MPI_Request* request) {
      return MPI_Ialltoall(MPI_IN_PLACE, 1, MPI_INT64_T, values, 1, MPI_INT64_T, communicator_, request);
    });
  }

 private:
  void all_reduce(void* values, Index count, MPI_Datatype type, Reduction reduction) {
    MPI_Op operation = reduction == Reduction::sum ? MPI_SUM : reduction == Reduction::max ? MPI_MAX : MPI_MIN;
    complete("MPI_Iallreduce", [&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, values, as_count(count), type, operation, communicator_, request);
    });
  }

  MPI_Comm communicator_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

void check_mpi(int status, char const* call) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw RunError(fmt::format("{} failed: {}", call, text.substr(0, length)));
}

std::shared_ptr<GroupBackend> make_mpi_group(MPI_Comm communicator) {
  return std::make_shared<MpiGroup>(duplicate(communicator));
}

}  // namespace shardops
