#include "shardops/exec/host.hpp"

#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <atomic>
#include <cstdint>

#include "shardops/core/heartbeat.hpp"

namespace shardops {
namespace {

using HostSpace = Kokkos::DefaultHostExecutionSpace;

thread_local bool inside_host_for = false;

/// Shows a Kokkos tool one kernel, and nothing of what happens in it. Each GEMM opens a region, and that must not reach
/// a tool from a worker: tools are not thread-safe, and from Kokkos 4 the region's fence would deadlock.
class OpaqueKernel {
 public:
  explicit OpaqueKernel(char const* label) {
    if (!watched_) return;
    Kokkos::Tools::beginParallelFor(label, Kokkos::Tools::Experimental::device_id(HostSpace()), &id_);
    Kokkos::Tools::Experimental::pause_tools();
  }
  OpaqueKernel(OpaqueKernel const&) = delete;
  OpaqueKernel& operator=(OpaqueKernel const&) = delete;
  ~OpaqueKernel() {
    if (!watched_) return;
    Kokkos::Tools::Experimental::resume_tools();
    Kokkos::Tools::endParallelFor(id_);
  }

 private:
  bool watched_ = Kokkos::Tools::profileLibraryLoaded();
  std::uint64_t id_ = 0;
};

}  // namespace

int host_workers() {
  if (Kokkos::is_initialized()) return static_cast<int>(HostSpace().concurrency());
#ifdef KOKKOS_ENABLE_OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

void host_for(char const* label, Index tasks, FunctionRef<void(Index, int)> run) {
  if (tasks <= 0) return;
  std::atomic<Index> next{0};
  auto const work = [&](int worker) {
    for (Index task = next++; task < tasks; task = next++) {
      run(task, worker);
      heartbeat();
    }
  };
  if (inside_host_for) return work(0);
  OpaqueKernel const kernel(label);
  if (tasks == 1) return work(0);
  HostSpace const space;
  Kokkos::parallel_for(label, Kokkos::RangePolicy<HostSpace>(space, 0, host_workers()).set_chunk_size(1),
                       [&](int worker) {
                         inside_host_for = true;
                         work(worker);
                         inside_host_for = false;
                       });
  space.fence();
}

Index level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (Index const bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return Index{512} << 10;
}

}  // namespace shardops
