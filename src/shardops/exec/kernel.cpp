#include "shardops/exec/kernel.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "shardops/core/error.hpp"
#include "shardops/exec/kernel_list.hpp"

namespace shardops {

bool runs_on_host() { return memory_is_host; }

Kernel resolve(Kernel kernel) {
  if (kernel == Kernel::automatic) return memory_is_host ? Kernel::simd : Kernel::team;
  if (kernel == Kernel::simd && !memory_is_host) {
    throw InputError("kernel", "kernel = simd needs a host build, and this one keeps its tensors on a GPU: use auto");
  }
  return kernel;
}

void detail::refuse_kernel(std::string const& name, bool is_listed, std::vector<std::string> const& others) {
  if (name.empty()) throw InputError("kernel", "this build has no kernel for these shapes and options");
  throw InputError("kernel_name", fmt::format("kernel_name = \"{}\" {}; those that apply are: {}", name,
                                              is_listed ? "does not apply to this build, or to these shapes and options"
                                                        : "is not a kernel of this operator",
                                              fmt::join(others, ", ")));
}

}  // namespace shardops
