#include "shardops/run/runtime.hpp"

#include <cstdlib>

#include "shardops/comm/backend.hpp"
#include "shardops/exec/compat.hpp"
#include "shardops/exec/device.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/run/machine.hpp"

namespace shardops::run {

MpiRuntime::MpiRuntime() {
  // Started without mpirun, Open MPI 4 would launch a daemon that one process has no use for.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  int provided = 0;
  // NCCL's watchdog listens for a stop while the main thread is held in a fence.
  MPI_Init_thread(nullptr, nullptr, has_nccl() ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &provided);
}

MpiRuntime::~MpiRuntime() { MPI_Finalize(); }

KokkosRuntime::KokkosRuntime() {
  Group const world(MPI_COMM_WORLD);
  Group const node = world.node();
  int device = -1;
  world.agree([&] { device = device_for(node.rank()); });
  initialize_kokkos(default_threads(node).value_or(0), device);
}

KokkosRuntime::~KokkosRuntime() { Kokkos::finalize(); }

void limit_simd_from_environment() {
  if (char const* const name = std::getenv("SHARDOPS_SIMD")) simd::limit_target(name);
}

}  // namespace shardops::run
