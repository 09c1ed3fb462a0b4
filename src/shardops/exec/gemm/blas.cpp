#include "shardops/exec/gemm/blas.hpp"

#include <KokkosKernels_config.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <semaphore.h>

#include <cstdlib>
#include <cstring>

#include <algorithm>
#include "shardops/exec/host.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/exec/target_simd.hpp"

namespace shardops {
namespace {

#if defined(KOKKOS_ENABLE_CUDA)
constexpr char const* wanted = "CUBLAS";
#elif defined(KOKKOS_ENABLE_HIP)
constexpr char const* wanted = "ROCBLAS";
#else
constexpr char const* wanted = "BLAS";
#endif

#if defined(KOKKOS_ENABLE_CUDA) && (defined(KOKKOSKERNELS_ENABLE_TPL_CUBLAS) || defined(SHARDOPS_VENDOR_BLAS))
constexpr char const* linked = "cuBLAS";
#elif defined(KOKKOS_ENABLE_HIP) && (defined(KOKKOSKERNELS_ENABLE_TPL_ROCBLAS) || defined(SHARDOPS_VENDOR_BLAS))
constexpr char const* linked = "rocBLAS";
#elif !defined(KOKKOS_ENABLE_CUDA) && !defined(KOKKOS_ENABLE_HIP) && defined(KOKKOSKERNELS_ENABLE_TPL_BLAS)
constexpr char const* linked = "BLAS";
#else
constexpr char const* linked = "";
#endif

/// The library is whichever the loader found, so it is asked at run time.
template <class Result>
std::optional<Result> ask_blas(char const* function) {
  void* const address = memory_is_host ? dlsym(RTLD_DEFAULT, function) : nullptr;
  if (address == nullptr) return std::nullopt;
  return reinterpret_cast<Result (*)()>(address)();
}

/// The file that supplies sgemm.
std::string host_blas_file() {
  Dl_info library{};
  void* const address = memory_is_host ? dlsym(RTLD_DEFAULT, "sgemm_") : nullptr;
  if (address == nullptr || dladdr(address, &library) == 0) return {};
  std::unique_ptr<char, void (*)(void*)> const path(realpath(library.dli_fname, nullptr), std::free);
  return path ? path.get() : library.dli_fname;
}

/// OpenBLAS's MAX_THREADS, if there are more workers than that.
std::optional<int> caller_limit() {
  char const* const key = "MAX_THREADS=";
  char const* const found = std::strstr(ask_blas<char const*>("openblas_get_config").value_or(""), key);
  int const limit = found == nullptr ? 0 : std::atoi(found + std::strlen(key));
  return 0 < limit && limit < host_workers() ? std::optional(limit) : std::nullopt;
}

/// Null where any number of threads may call.
sem_t* turns() {
  static sem_t semaphore;
  static bool const limited = caller_limit() && sem_init(&semaphore, 0, *caller_limit()) == 0;
  return limited ? &semaphore : nullptr;
}

bool blis_starts_threads() {
  // Debian's libblas.so hides BLIS's own functions.
  bool const has_pthreads = ask_blas<int>("bli_info_get_enable_pthreads").value_or(0) != 0 ||
                            host_blas_file().find("/blis-pthread/") != std::string::npos;
  char const* threads = std::getenv("BLIS_NUM_THREADS");
  if (threads == nullptr) threads = std::getenv("OMP_NUM_THREADS");
  return has_pthreads && threads != nullptr && std::atoi(threads) > 1;
}

/// OpenBLAS's name for the kernels that this processor should run, or null if it runs as good ones.
char const* better_core() {
  auto const core = ask_blas<char const*>("openblas_get_corename");
  auto const is_among = [&](std::initializer_list<char const*> names) {
    return std::any_of(names.begin(), names.end(), [&](char const* name) { return strcasecmp(*core, name) == 0; });
  };
  if (!core || simd::vector_bytes() < 32) return nullptr;
  bool const is_lost = is_among({"Prescott", "Core2", "Nehalem", "Barcelona", "Sandybridge"});
  if (simd::vector_bytes() >= 64) return is_lost || is_among({"Haswell", "Zen"}) ? "SkylakeX" : nullptr;
  return is_lost ? "Haswell" : nullptr;
}

}  // namespace

void steer_openblas() {
  char const* const variable = "OPENBLAS_CORETYPE";
  char const* const core = better_core();
  if (core == nullptr || std::getenv(variable) != nullptr || dlsym(RTLD_DEFAULT, "gotoblas_dynamic_init") == nullptr)
    return;
  // It takes the choice from the environment alone.
  setenv(variable, core, 1);
  for (char const* const function : {"gotoblas_dynamic_quit", "gotoblas_dynamic_init"})
    reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, function))();
  unsetenv(variable);
}

namespace {
/// As the program loads, when no thread can be inside the BLAS.
[[gnu::constructor]] void steer_at_start() { steer_openblas(); }
}  // namespace

BlasTurn::BlasTurn() {
  while (turns() != nullptr && sem_wait(turns()) != 0) continue;  // a signal interrupts it
}

BlasTurn::~BlasTurn() {
  if (turns() != nullptr) sem_post(turns());
}

std::string blas_name() {
  if (*linked == '\0') return "none";
  if (auto const config = ask_blas<char const*>("openblas_get_config")) return *config;
  std::string const file = host_blas_file();
  return file.empty() ? linked : file;
}

bool blas_skips_packing() {
  char const* const core = ask_blas<char const*>("openblas_get_corename").value_or("");
  bool const has_avx512 = strcasecmp(core, "SkylakeX") == 0 || strcasecmp(core, "Cooperlake") == 0 ||
                          strcasecmp(core, "SapphireRapids") == 0;
  return has_avx512 && strverscmp(blas_name().c_str(), "OpenBLAS 0.3.17") >= 0 && *linked != '\0';
}

std::optional<std::string> blas_warning() {
  if (*linked == '\0') {
    return std::string("Kokkos Kernels was built without a BLAS, so GEMM is many times slower than it could be: ") +
           "rebuild it with -DKokkosKernels_ENABLE_TPL_" + wanted + "=ON";
  }
  if (host_blas_file().find("/blas/libblas.so") != std::string::npos) {
    return "GEMM runs on the reference BLAS, which is not tuned: install libopenblas-openmp-dev";
  }
  constexpr int pthreads = 1;
  if (ask_blas<int>("openblas_get_parallel") == pthreads && ask_blas<int>("openblas_get_num_threads") > 1 &&
      host_workers() > 1) {
    return "this OpenBLAS starts threads of its own, which fight with ours: use its OpenMP build, or set "
           "OPENBLAS_NUM_THREADS=1";
  }
  if (blis_starts_threads() && host_workers() > 1) {
    return "this BLIS starts threads of its own, which fight with ours: use its OpenMP build, or set "
           "BLIS_NUM_THREADS=1";
  }
  if (auto const limit = caller_limit()) {
    return fmt::format(
        "this OpenBLAS was built for {} threads, so only that many of {} multiply at a time: use more ranks "
        "with fewer threads each, or an OpenBLAS with a higher NUM_THREADS",
        *limit, host_workers());
  }
  auto const core = ask_blas<char const*>("openblas_get_corename");
  if (core && std::string(*core) == "Prescott" && simd::vector_bytes() >= 32) {
    return std::string("this OpenBLAS does not know the CPU, and uses its slowest kernels: set OPENBLAS_CORETYPE=") +
           (simd::vector_bytes() >= 64 ? "SkylakeX" : "Haswell");
  }
  return std::nullopt;
}

}  // namespace shardops
