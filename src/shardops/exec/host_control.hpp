#pragma once

// What steers host_for and the launches from outside a call.

namespace shardops {

/// With OpenMP, host_for has so many workers from now on, whatever Kokkos started with. 0 undoes that.
void set_host_workers(int workers);

/// While it is set, host_for drops its remaining tasks, and it and every launch then throw RunError. A plan that was at
/// work is fit only to be destroyed.
void set_interrupted(bool interrupted);
/// For a task that is long.
bool is_interrupted();
/// Does nothing inside a task, which must not throw.
void throw_if_interrupted();

}  // namespace shardops
