#include "shardops/comm/backend.hpp"

#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <cstdlib>
#include <string>
#include <utility>

namespace shardops {
namespace {

class MpiRequest : public Request {
 public:
  MpiRequest(Group const& group, std::vector<Send> const& sends, std::vector<Receive> const& receives)
      : requests_(receives.size() + sends.size(), MPI_REQUEST_NULL) {
    MPI_Request* request = requests_.data();
    for (Receive const& message : receives) {
      check_mpi(
          MPI_Irecv(message.data, static_cast<int>(message.bytes), MPI_BYTE, message.peer, 0, group.mpi(), request++),
          "MPI_Irecv");
    }
    for (Send const& message : sends) {
      check_mpi(
          MPI_Isend(message.data, static_cast<int>(message.bytes), MPI_BYTE, message.peer, 0, group.mpi(), request++),
          "MPI_Isend");
    }
  }
  MpiRequest(MpiRequest const&) = delete;
  MpiRequest& operator=(MpiRequest const&) = delete;

  ~MpiRequest() override {
    for (MPI_Request& request : requests_) {
      if (request == MPI_REQUEST_NULL) continue;
      MPI_Cancel(&request);
      MPI_Request_free(&request);
    }
  }

  bool arrived() override {
    int done = 0;
    check_mpi(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE),
              "a transfer");
    return done != 0;
  }

 private:
  std::vector<MPI_Request> requests_;
};

class MpiBackend : public CommBackend {
 public:
  explicit MpiBackend(Group group) : group_(std::move(group)) {}

  std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                 std::vector<Receive> const& receives) override {
    space.fence();  // MPI knows nothing of streams
    return std::make_unique<MpiRequest>(group_, sends, receives);
  }

 private:
  Group group_;
};

}  // namespace

bool mpi_takes_device_memory() {
  // Before MPI starts, as in `check` on a login node, only its headers can be asked.
  int started = 0;
  MPI_Initialized(&started);
#if defined(KOKKOS_ENABLE_CUDA) && defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
  return started == 0 || MPIX_Query_cuda_support() == 1;
#elif defined(KOKKOS_ENABLE_HIP) && defined(MPIX_ROCM_AWARE_SUPPORT) && MPIX_ROCM_AWARE_SUPPORT
  return started == 0 || MPIX_Query_rocm_support() == 1;
#elif defined(CRAY_MPICH_VERSION)
  char const* const enabled = std::getenv("MPICH_GPU_SUPPORT_ENABLED");
  return memory_is_host || started == 0 || (enabled != nullptr && std::string(enabled) == "1");
#else
  return memory_is_host;
#endif
}

std::shared_ptr<CommBackend> make_mpi_backend(Group const& group) { return std::make_shared<MpiBackend>(group); }

}  // namespace shardops
