// Preloaded in front of the real BLAS. It answers as a BLIS with pthreads does, and as an OpenBLAS that was built for
// two threads, which crashes when more are in it.

#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

extern "C" {

long bli_info_get_enable_pthreads() { return 1; }

char const* openblas_get_config() { return "OpenBLAS 0.3.21 USE_OPENMP MAX_THREADS=2"; }

using Argument = void*;
void sgemm_(Argument a_mode, Argument b_mode, Argument m, Argument n, Argument k, Argument alpha, Argument a,
            Argument lda, Argument b, Argument ldb, Argument beta, Argument c, Argument ldc) {
  static std::atomic<int> callers{0};
  if (++callers > 2) std::abort();
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  reinterpret_cast<decltype(&sgemm_)>(dlsym(RTLD_NEXT, "sgemm_"))(a_mode, b_mode, m, n, k, alpha, a, lda, b, ldb, beta,
                                                                  c, ldc);
  --callers;
}
}
