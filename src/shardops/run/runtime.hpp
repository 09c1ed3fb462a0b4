#pragma once

namespace shardops::run {

/// MPI, from start to finish.
class MpiRuntime {
 public:
  MpiRuntime();
  MpiRuntime(MpiRuntime const&) = delete;
  MpiRuntime& operator=(MpiRuntime const&) = delete;
  ~MpiRuntime();
};

/// Kokkos, within MPI. Collective: a rank takes its GPU, and its number of threads, by its place on its node.
class KokkosRuntime {
 public:
  KokkosRuntime();
  KokkosRuntime(KokkosRuntime const&) = delete;
  KokkosRuntime& operator=(KokkosRuntime const&) = delete;
  ~KokkosRuntime();
};

struct Runtime {
  MpiRuntime mpi;
  KokkosRuntime kokkos;
};

/// Applies SHARDOPS_SIMD. Throws InputError for a bad value.
void limit_simd_from_environment();

}  // namespace shardops::run
