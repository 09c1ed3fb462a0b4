#include "shardops/run/machine.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <limits>

#include "shardops/exec/device.hpp"
#include "shardops/exec/gemm/blas.hpp"
#include "shardops/exec/gpu_info.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/run/units.hpp"

namespace shardops::run {
namespace {

/// Kokkos's OpenMP back end crashes with more.
constexpr int most_threads = 512;

/// The tightest limit on this process's cgroup or on one above it, in either version of cgroups.
double cgroup_memory_limit() {
  double limit = std::numeric_limits<double>::infinity();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    bool const unified = line.rfind("0::", 0) == 0;
    auto const slash = line.find('/');
    if (slash == std::string::npos || !(unified || line.find(":memory:") != std::string::npos)) continue;
    std::filesystem::path const root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (std::filesystem::path group = line.substr(slash + 1);; group = group.parent_path()) {
      double bytes = 0;
      if (std::ifstream(root / group / (unified ? "memory.max" : "memory.limit_in_bytes")) >> bytes)
        limit = std::min(limit, bytes);
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

cpu_set_t own_cores() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

/// How many this process could have without its binding. The kernel keeps a wish for all of them within the cgroup's.
int permitted_cores() {
  cpu_set_t const own = own_cores();
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
  all = own_cores();
  sched_setaffinity(0, sizeof own, &own);
  return CPU_COUNT(&all);
}

/// Bound threads each have a mask of their own.
cpu_set_t cores_of_all_threads() {
  std::vector<cpu_set_t> masks(host_workers(), own_cores());
  using Host = Kokkos::DefaultHostExecutionSpace;
  Kokkos::parallel_for("shardops::run::affinity", Kokkos::RangePolicy<Host>(0, host_workers()).set_chunk_size(1),
                       [&](int worker) { masks[worker] = own_cores(); });
  Host().fence();
  cpu_set_t all = own_cores();
  for (cpu_set_t const& mask : masks) CPU_OR(&all, &all, &mask);
  return all;
}

bool overlap(cpu_set_t const& a, cpu_set_t const& b) {
  cpu_set_t common;
  CPU_AND(&common, &a, &b);
  return CPU_COUNT(&common) > 0;
}

std::optional<std::string> thread_warning(Group const& node) {
  struct Affinity {
    cpu_set_t cores;
    int threads;
  };
  Affinity const own{cores_of_all_threads(), host_workers()};
  cpu_set_t shared = own.cores;
  int threads = 0;
  for (Affinity const& other : node.all_gather(own)) {
    if (!overlap(own.cores, other.cores)) continue;
    threads += other.threads;
    CPU_OR(&shared, &shared, &other.cores);
  }
  int const cores = CPU_COUNT(&shared);
  if (cores > 0 && threads > cores) {
    return fmt::format(
        "{} threads fight for {}: use fewer ranks, lower OMP_NUM_THREADS, or give each rank its cores (mpirun --map-by "
        "slot:PE=THREADS or --bind-to none; srun --cpus-per-task=THREADS)",
        threads, counted(cores, "core"));
  }
  // Launchers bind one or two ranks to a core each, and OpenMP then sees no others. Under Slurm the rest may be another
  // job's.
  bool const intended = std::getenv("OMP_NUM_THREADS") != nullptr || std::getenv("SLURM_JOB_ID") != nullptr;
  int const permitted = permitted_cores();
  if (memory_is_host && !intended && cores <= 2 && 2 * node.size() * cores <= permitted) {
    return fmt::format("each rank is bound to {} of this node's {} cores: give mpirun --bind-to none to use them all",
                       cores, permitted);
  }
  return std::nullopt;
}

MemoryLimit host_memory_share(int ranks) {
  double const node = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  double const cgroup = cgroup_memory_limit();
  MemoryLimit limit{std::min(node, cgroup) / ranks, cgroup < node ? "the cgroup's limit" : "all that this node has"};
  if (ranks > 1) limit.reason += fmt::format(", over {} ranks", ranks);
  rlimit space{};
  if (getrlimit(RLIMIT_AS, &space) == 0 && static_cast<double>(space.rlim_cur) < limit.bytes) {
    return {static_cast<double>(space.rlim_cur), "ulimit -v"};
  }
  return limit;
}

}  // namespace

MemoryLimit memory_share(int ranks) {
  auto const free = free_gpu_bytes();
  if (!free) return host_memory_share(ranks);
  double const share = *free / ranks;
  // cuBLAS, cuDNN and NCCL load their code and allocate their buffers later, in each process.
  double const reserve = std::min(0x1p30, share / 4);
  return {share - reserve,
          fmt::format("the GPU's free memory{}, less {} for libraries",
                      ranks > 1 ? " over " + counted(ranks, "rank") : "", format_bytes(reserve)),
          true};
}

MemoryLimit memory_share(Group const& node) {
  if (memory_is_host) return memory_share(node.size());
  auto const devices = node.all_gather(device_identity());
  return memory_share(static_cast<int>(std::count(devices.begin(), devices.end(), devices[node.rank()])));
}

Index peak_memory_bytes() {
  if (!memory_is_host) return buffer_usage().peak_bytes;
  // Not getrusage, whose figure includes that of the process which started this one.
  std::ifstream status("/proc/self/status");
  Index kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return 1024 * kibibytes;
}

std::optional<int> default_threads(Group const& node) {
  cpu_set_t const own = own_cores();
  auto const all = node.all_gather(own);
  auto const sharers =
      std::count_if(all.begin(), all.end(), [&](cpu_set_t const& other) { return overlap(own, other); });
  if (std::getenv("KOKKOS_NUM_THREADS") != nullptr) return std::nullopt;
  if (sharers > 1 && std::getenv("OMP_NUM_THREADS") == nullptr)
    return std::clamp(CPU_COUNT(&own) / static_cast<int>(sharers), 1, most_threads);
  return host_workers() > most_threads ? std::optional(most_threads) : std::nullopt;
}

std::vector<std::string> speed_warnings(Group const& node) {
  std::vector<std::string> warnings;
  if (auto const warning = thread_warning(node)) warnings.push_back(*warning);
  if (host_workers() == most_threads) {
    warnings.push_back(fmt::format(
        "a rank takes at most {} threads, which is Kokkos's limit: use more ranks for more cores", most_threads));
  }
  if (auto const warning = blas_warning()) warnings.push_back(*warning);
  return warnings;
}

}  // namespace shardops::run
