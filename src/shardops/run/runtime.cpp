#include "shardops/run/runtime.hpp"

#include <mpi.h>

#include <cstdlib>

#include "shardops/exec/compat.hpp"
#include "shardops/simd/target.hpp"

namespace shardops::run {

Runtime::Runtime() {
  // Started without mpirun, Open MPI 4 would launch a daemon that one process has no use for.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  initialize_kokkos(-1);
}

Runtime::~Runtime() {
  Kokkos::finalize();
  MPI_Finalize();
}

void limit_simd_from_environment() {
  if (char const* const name = std::getenv("SHARDOPS_SIMD")) simd::limit_target(name);
}

}  // namespace shardops::run
