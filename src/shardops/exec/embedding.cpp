#include "shardops/exec/embedding.hpp"

#include "shardops/exec/gpu_api.hpp"
#include "shardops/exec/host_control.hpp"

#ifdef KOKKOS_ENABLE_OPENMP
#include <omp.h>
#endif

namespace shardops {

#if defined(KOKKOS_ENABLE_OPENMP) && KOKKOS_VERSION < 30700
namespace {
/// This Kokkos knows its thread pool only on the thread that started it.
decltype(Kokkos::Impl::t_openmp_instance) first_threads_pool = nullptr;
void share_thread_pool() {
  if (first_threads_pool == nullptr) first_threads_pool = Kokkos::Impl::t_openmp_instance;
  Kokkos::Impl::t_openmp_instance = first_threads_pool;
}
}  // namespace
#else
namespace {
void share_thread_pool() {}
}  // namespace
#endif

void start_embedded(int threads, int device) {
#ifdef KOKKOS_ENABLE_OPENMP
  int const before = omp_get_max_threads();
  initialize_kokkos(threads, device);
  omp_set_num_threads(before);
#else
  initialize_kokkos(threads, device);
#endif
  share_thread_pool();
}

void enter_embedded(int threads) {
  share_thread_pool();
  set_host_workers(threads);
}

int current_device() {
  int device = -1;
#ifdef SHARDOPS_GPU
  check_gpu(SHARDOPS_GPU(GetDevice)(&device), "this build needs a GPU, and found none");
#endif
  return device;
}

Space space_on_stream([[maybe_unused]] std::uintptr_t stream) {
#ifdef SHARDOPS_GPU
  return Space(reinterpret_cast<SHARDOPS_GPU(Stream_t)>(stream));
#else
  return {};
#endif
}

}  // namespace shardops
