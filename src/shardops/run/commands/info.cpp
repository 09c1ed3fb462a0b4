#include <fmt/format.h>
#include <fmt/ranges.h>

#include "shardops/comm/comm.hpp"
#include "shardops/core/version.hpp"
#include "shardops/exec/gemm/blas.hpp"
#include "shardops/exec/gpu_info.hpp"
#include "shardops/exec/host.hpp"
#include "shardops/exec/target_simd.hpp"
#include "shardops/run/adapter.hpp"
#include "shardops/run/commands.hpp"
#include "shardops/run/runtime.hpp"

namespace shardops::run {
namespace {

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.substr(0, text.find_first_of(std::string(",\n\0", 3)));
}

}  // namespace

std::string version() { return version_text; }

// It starts neither MPI nor Kokkos, so that a GPU build answers on a login node.
int info() {
  limit_simd_from_environment();
  std::vector<std::string> transports;
  for (Transport const transport : available_transports()) transports.emplace_back(name_of(transport));
  fmt::print("version     {}\n", version());
  fmt::print("backend     {}\n", Space::name());
  if (!memory_is_host) {
    fmt::print("gpu         {}\n", gpu_name());
    fmt::print("libraries   {}\n", fmt::join(gpu_libraries(), ", "));
  }
  fmt::print("kokkos      {}.{}.{}\n", kokkos_version / 10000, kokkos_version / 100 % 100, kokkos_version % 100);
  fmt::print("threads     {}\n", host_workers());
  fmt::print("blas        {}\n", blas_name());
  fmt::print("simd        {}\n", simd::target_name());
  fmt::print("transports  {}\n", fmt::join(transports, ", "));
  fmt::print("mpi         {}\n", mpi_version());
  fmt::print("hdf5        {}\n", io::hdf5_version());
  for (Adapter const& adapter : adapters()) {
    fmt::print("kernels     {}: {}\n", adapter.schema.name, fmt::join(adapter.kernels, ", "));
  }
  return done;
}

}  // namespace shardops::run
