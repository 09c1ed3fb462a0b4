#include "shardops/exec/host.hpp"

#include <unistd.h>

#include <Kokkos_Core.hpp>
#include <atomic>
#include <cstdint>

#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/host_control.hpp"

namespace shardops {
namespace {

using HostSpace = Kokkos::DefaultHostExecutionSpace;

thread_local bool inside_host_for = false;
int chosen_workers = 0;
std::atomic<bool> interruption{false};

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

void set_host_workers([[maybe_unused]] int workers) {
#ifdef KOKKOS_ENABLE_OPENMP
  chosen_workers = workers;
#endif
}

void set_interrupted(bool interrupted) { interruption = interrupted; }
bool is_interrupted() { return interruption.load(std::memory_order_relaxed); }

void throw_if_interrupted() {
  if (!inside_host_for && is_interrupted()) throw RunError("the call was interrupted");
}

int host_workers() {
  if (chosen_workers > 0) return chosen_workers;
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
    for (Index task = next++; task < tasks && !is_interrupted(); task = next++) {
      run(task, worker);
      heartbeat();
    }
  };
  if (inside_host_for) return work(0);
  OpaqueKernel const kernel(label);
  auto const work_inside = [&](int worker) {
    inside_host_for = true;
    work(worker);
    inside_host_for = false;
  };
  HostSpace const space;
  if (tasks == 1) {
    work(0);
  } else if (chosen_workers > 0 && chosen_workers != static_cast<int>(space.concurrency())) {
#ifdef KOKKOS_ENABLE_OPENMP  // Kokkos's own count is fixed when it starts
#pragma omp parallel num_threads(chosen_workers)
    work_inside(omp_get_thread_num());
#endif
  } else {
    Kokkos::parallel_for(label, Kokkos::RangePolicy<HostSpace>(space, 0, host_workers()).set_chunk_size(1),
                         work_inside);
    space.fence();
  }
  throw_if_interrupted();
}

Index level2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (Index const bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return Index{512} << 10;
}

}  // namespace shardops
