#include "shardops/exec/device.hpp"

#include "shardops/exec/gpu_api.hpp"

namespace shardops {

#ifdef SHARDOPS_GPU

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

void begin_launch() { static_cast<void>(SHARDOPS_GPU(GetLastError)()); }
void check_launch(char const* label) { check_gpu(SHARDOPS_GPU(GetLastError)(), label); }

#else

int device_for(int /*rank_on_node*/) { return -1; }
DeviceIdentity device_identity() { return {}; }
double device_memory_bytes() { return 0; }
void begin_launch() {}
void check_launch(char const* /*label*/) {}

#endif

}  // namespace shardops
