#include "shardops/exec/device.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "shardops/exec/gpu_api.hpp"
#include "shardops/exec/gpu_info.hpp"
#include "shardops/exec/host_control.hpp"

namespace shardops {

#ifdef SHARDOPS_GPU

namespace {

/// A library is whichever the loader found, and not the one whose header was compiled in, so it is asked at run time.
template <class Function>
Function* loaded_function(char const* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

int device_for(int rank_on_node) {
  int count = 0;
  check_gpu(SHARDOPS_GPU(GetDeviceCount)(&count), "this build needs a GPU, and found none");
  if (count == 0) throw RunError("this build needs a GPU, and found none");
  return rank_on_node % count;
}

DeviceIdentity device_identity() {
  int device = 0;
  DeviceIdentity address{};
  check_gpu(SHARDOPS_GPU(GetDevice)(&device), "asking for the current GPU");
  check_gpu(SHARDOPS_GPU(DeviceGetPCIBusId)(address.data(), static_cast<int>(address.size()), device),
            "asking for the GPU's address");
  return address;
}

double device_memory_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check_gpu(SHARDOPS_GPU(MemGetInfo)(&free, &total), "asking for the GPU's memory");
  return static_cast<double>(total);
}

std::optional<double> free_gpu_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  if (SHARDOPS_GPU(MemGetInfo)(&free, &total) != SHARDOPS_GPU(Success)) return std::nullopt;
  return static_cast<double>(free);
}

std::string gpu_name() {
#ifdef KOKKOS_ENABLE_CUDA
  cudaDeviceProp gpu{};
#else
  hipDeviceProp_t gpu{};
#endif
  int device = 0;
  auto status = SHARDOPS_GPU(GetDevice)(&device);
  if (status == SHARDOPS_GPU(Success)) status = SHARDOPS_GPU(GetDeviceProperties)(&gpu, device);
  if (status != SHARDOPS_GPU(Success)) return fmt::format("none ({})", SHARDOPS_GPU(GetErrorString)(status));
#ifdef KOKKOS_ENABLE_CUDA
  std::string const architecture = fmt::format("sm_{}{}", gpu.major, gpu.minor);
#else
  std::string const architecture = gpu.gcnArchName;
#endif
  return fmt::format("{} ({}, {:.1f} GiB)", std::string(gpu.name), architecture,
                     static_cast<double>(gpu.totalGlobalMem) / 0x1p30);
}

std::vector<std::string> gpu_libraries() {
  std::vector<std::string> found;
  // A version is major * unit + minor * 100 + patch.
  auto const add = [&](char const* name, std::size_t version, std::size_t unit) {
    found.push_back(fmt::format("{} {}.{}.{}", name, version / unit, version % unit / 100, version % 100));
  };
  int version = 0;
#ifdef KOKKOS_ENABLE_CUDA
  char const* const collectives = "NCCL";
  found.push_back(fmt::format("CUDA {}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10));
#else
  char const* const collectives = "RCCL";
  found.push_back(fmt::format("HIP {}.{}", HIP_VERSION_MAJOR, HIP_VERSION_MINOR));
#endif
  if (auto* const ask = loaded_function<int(int, int*)>("cublasGetProperty")) {
    std::array<int, 3> parts{};
    for (int part = 0; part < 3; ++part) ask(part, &parts.at(part));
    found.push_back(fmt::format("cuBLAS {}.{}.{}", parts[0], parts[1], parts[2]));
  }
  if (auto* const ask = loaded_function<int(char*, std::size_t)>("rocblas_get_version_string")) {
    std::array<char, 256> text{};
    if (ask(text.data(), text.size()) == 0) found.push_back(std::string("rocBLAS ") + text.data());
  }
  if (auto* const ask = loaded_function<std::size_t()>("cudnnGetVersion")) {
    add("cuDNN", ask(), ask() < 90000 ? 1000 : 10000);
  }
  if (auto* const ask = loaded_function<int(int*)>("ncclGetVersion"); ask != nullptr && ask(&version) == 0) {
    add(collectives, version, version < 20900 ? 1000 : 10000);
  }
  return found;
}

void begin_launch() {
  throw_if_interrupted();
  static_cast<void>(SHARDOPS_GPU(GetLastError)());
}
void check_launch(char const* label) { check_gpu(SHARDOPS_GPU(GetLastError)(), label); }

#else

int device_for(int /*rank_on_node*/) { return -1; }
DeviceIdentity device_identity() { return {}; }
double device_memory_bytes() { return 0; }
std::optional<double> free_gpu_bytes() { return std::nullopt; }
std::string gpu_name() { return "none"; }
std::vector<std::string> gpu_libraries() { return {}; }
void begin_launch() { throw_if_interrupted(); }
void check_launch(char const* /*label*/) {}

#endif

}  // namespace shardops
