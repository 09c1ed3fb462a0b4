#pragma once

// Launches the `simd` kernels. It hides Kokkos, so that files of host kernels compile quickly.

#include "shardops/core/function_ref.hpp"
#include "shardops/core/index.hpp"

namespace shardops {

/// How many threads host_for has, and so how many copies of its scratch memory a plan needs. Before Kokkos starts,
/// how many it would have.
int host_workers();

/// A Kokkos::parallel_for on the host that calls `run(task, worker)` for every task, and waits. Workers draw tasks in
/// rising order as they fall idle, with a heartbeat between two. `run` must not throw. A lone task, and a host_for
/// inside another, run on the calling thread as worker 0. A Kokkos tool sees one kernel, named `label`.
void host_for(char const* label, Index tasks, FunctionRef<void(Index task, int worker)> run);

/// The size of one core's level-2 cache, for choosing tiles.
Index level2_cache_bytes();

}  // namespace shardops
