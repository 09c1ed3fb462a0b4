#include "shardops/exec/host.hpp"

#include <unistd.h>

#include <atomic>

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/compat.hpp"

namespace shardops {
namespace {

using HostSpace = Kokkos::DefaultHostExecutionSpace;

thread_local bool inside_host_for = false;

}  // namespace

bool tool_forbids_threads() { return kokkos_version >= 40000 && Kokkos::Profiling::profileLibraryLoaded(); }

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
  if (tasks == 1 || tool_forbids_threads()) {
    Kokkos::Profiling::pushRegion(label);
    work(0);
    return Kokkos::Profiling::popRegion();
  }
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
