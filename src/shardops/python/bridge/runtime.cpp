#include <fmt/format.h>

#include "shardops/core/error.hpp"
#include "shardops/exec/embedding.hpp"
#include "shardops/python/bridge/calls.hpp"
#include "shardops/run/runtime.hpp"

namespace shardops::python {
namespace {

struct Runtime {
  int device;
  std::map<Address, Space> spaces;
  Space const* current = nullptr;
};

/// Kokkos is never finalised, as plans live until the interpreter ends, in any order.
Runtime* runtime = nullptr;

}  // namespace

char const* device_type() { return memory_is_host ? "cpu" : "cuda"; }

void enter(int threads, int device, Address stream) {
  if (runtime == nullptr) {
    run::limit_simd_from_environment();
    if (device < 0) device = current_device();
    start_embedded(threads, device);
    runtime = new Runtime{device, {}};
  }
  if (device >= 0 && device != runtime->device) {
    throw InputError(fmt::format("a tensor is on GPU {}, but this process already uses GPU {}: give each GPU a process",
                                 device, runtime->device));
  }
  enter_embedded(threads);
  auto found = runtime->spaces.find(stream);
  if (found == runtime->spaces.end()) found = runtime->spaces.emplace(stream, space_on_stream(stream)).first;
  // A plan's workspace may still be in use on the last stream.
  if (runtime->current != nullptr && runtime->current != &found->second) runtime->current->fence();
  runtime->current = &found->second;
}

Space const& current_space() { return *runtime->current; }

Index held_bytes() { return buffer_usage().live_bytes; }

}  // namespace shardops::python
