#include "shardops/comm/backend.hpp"

#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <cstdlib>
#include <string>
#include <utility>

#include "shardops/core/error.hpp"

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

std::string environment_value(char const* name) {
  char const* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Before MPI has `started`, as in `check` on a login node, only its headers can be asked.
bool mpi_says_it_is_gpu_aware([[maybe_unused]] bool started) {
#ifdef KOKKOS_ENABLE_CUDA
  [[maybe_unused]] constexpr bool is_cuda = true;
#else
  [[maybe_unused]] constexpr bool is_cuda = false;
#endif
#if defined(KOKKOS_ENABLE_CUDA) && defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
  return !started || MPIX_Query_cuda_support() == 1;
#elif defined(KOKKOS_ENABLE_HIP) && defined(MPIX_ROCM_AWARE_SUPPORT) && MPIX_ROCM_AWARE_SUPPORT
  return !started || MPIX_Query_rocm_support() == 1;
#elif defined(CRAY_MPICH_VERSION)
  return !started || environment_value("MPICH_GPU_SUPPORT_ENABLED") == "1";
#elif defined(MVAPICH2_VERSION) && !defined(MVAPICH_VERSION)
  return !started || environment_value(is_cuda ? "MV2_USE_CUDA" : "MV2_USE_ROCM") == "1";
#elif defined(MPIX_GPU_SUPPORT_CUDA) && defined(MPIX_GPU_SUPPORT_HIP)  // MPICH 4, and MVAPICH from 3 on
  int supported = 0;
  if (started) MPIX_GPU_query_support(is_cuda ? MPIX_GPU_SUPPORT_CUDA : MPIX_GPU_SUPPORT_HIP, &supported);
  return !started || supported != 0;
#else
  return false;
#endif
}

}  // namespace

bool mpi_takes_device_memory() {
  std::string const told = environment_value("SHARDOPS_GPU_AWARE_MPI");
  if (told == "0" || told == "1") return told == "1";
  if (!told.empty()) throw InputError("SHARDOPS_GPU_AWARE_MPI = " + told + " is neither 0 nor 1");
  int started = 0;
  MPI_Initialized(&started);
  return memory_is_host || mpi_says_it_is_gpu_aware(started != 0);
}

std::shared_ptr<CommBackend> make_mpi_backend(Group const& group) { return std::make_shared<MpiBackend>(group); }

}  // namespace shardops
