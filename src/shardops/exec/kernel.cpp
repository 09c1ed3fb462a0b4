#include "shardops/exec/kernel.hpp"

#include "shardops/core/error.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

bool runs_on_host() { return memory_is_host; }

Kernel resolve(Kernel kernel) {
  if (kernel == Kernel::automatic) return memory_is_host ? Kernel::simd : Kernel::team;
  if (kernel == Kernel::simd && !memory_is_host) {
    throw InputError("kernel", "kernel = simd needs a host build, and this one keeps its tensors on a GPU: use auto");
  }
  return kernel;
}

}  // namespace shardops
