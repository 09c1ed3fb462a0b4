#include "shardops/exec/buffer.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cstdint>
#include <mutex>

#include "shardops/core/error.hpp"
#include "shardops/exec/gpu_api.hpp"
#include "shardops/exec/memory_pool.hpp"

namespace shardops {
namespace {

std::mutex usage_mutex;
BufferUsage usage;

void count(Index bytes) {
  std::lock_guard const lock(usage_mutex);
  usage.live_bytes += bytes;
  usage.peak_bytes = greater(usage.peak_bytes, usage.live_bytes);
  usage.allocations += bytes > 0 ? 1 : 0;
}

/// Strided tiles of a large tensor touch more small pages than the TLB holds.
void ask_for_huge_pages([[maybe_unused]] char* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index page = Index{2} << 20;
  Index const skipped = (page - static_cast<Index>(reinterpret_cast<std::uintptr_t>(data) % page)) % page;
  if (bytes - skipped >= page) madvise(data + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
#endif
}

template <class MemorySpace>
std::shared_ptr<void> allocate_in(std::string const& label, Index bytes, Index counted) {
  using Owner = Kokkos::View<char*, MemorySpace>;
  auto owner = std::make_shared<Owner>(Kokkos::view_alloc(Kokkos::WithoutInitializing, label), bytes);
  char* const data = owner->data();
  if (std::is_same_v<MemorySpace, Kokkos::HostSpace>) ask_for_huge_pages(data, bytes);
  count(counted);
  return {data, [owner, counted](void* /*data*/) { count(-counted); }};
}

#ifdef SHARDOPS_GPU
/// From the runtime itself, so that a GPU-aware MPI takes it. Kokkos Tools still see it.
std::shared_ptr<void> allocate_outside_pool(std::string const& label, Index bytes) {
  void* data = nullptr;
  if (SHARDOPS_GPU(Malloc)(&data, bytes) != SHARDOPS_GPU(Success)) {
    static_cast<void>(SHARDOPS_GPU(GetLastError)());
    throw std::bad_alloc();
  }
  auto const memory = Kokkos::Tools::make_space_handle(Memory::name());
  Kokkos::Tools::allocateData(memory, label, data, bytes);
  count(bytes);
  return {data, [memory, label, bytes](void* freed) {
            Kokkos::Tools::deallocateData(memory, label, freed, bytes);
            static_cast<void>(SHARDOPS_GPU(Free)(freed));
            count(-bytes);
          }};
}
#endif

}  // namespace

std::shared_ptr<void> detail::allocate(std::string const& label, Index bytes, Where where) {
  if (bytes == 0) return nullptr;
  try {
#ifdef SHARDOPS_GPU
    if (kokkos_pools_memory && where == Where::device) return allocate_outside_pool(label, bytes);
#endif
    return where == Where::device ? allocate_in<Memory>(label, bytes, bytes)
                                  : allocate_in<PinnedMemory>(label, bytes, 0);
  } catch (std::exception const&) {
    throw RunError(fmt::format("out of memory: {} needs {} bytes", label, bytes));
  }
}

BufferUsage buffer_usage() {
  std::lock_guard const lock(usage_mutex);
  return usage;
}

void reset_buffer_peak() {
  std::lock_guard const lock(usage_mutex);
  usage.peak_bytes = usage.live_bytes;
}

}  // namespace shardops
