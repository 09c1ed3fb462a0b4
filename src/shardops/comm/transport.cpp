#include "shardops/comm/transport.hpp"

#include "shardops/comm/backend.hpp"
#include "shardops/core/error.hpp"

namespace shardops {

char const* name_of(Transport transport) {
  constexpr char const* names[] = {"auto", "mpi", "mpi_staged", "nccl", "process_group"};
  return names[static_cast<int>(transport)];
}

std::vector<Transport> available_transports() {
  std::vector<Transport> transports;
  if (mpi_takes_device_memory()) transports.push_back(Transport::mpi);
  transports.push_back(Transport::mpi_staged);
  if (has_nccl()) transports.push_back(Transport::nccl);
  return transports;
}

void require_available(Transport transport) { detail::choose_transport(transport, detail::local_transport_facts()); }

detail::TransportFacts detail::local_transport_facts() {
  return {!memory_is_host, false, has_nccl(), mpi_takes_device_memory()};
}

Transport detail::choose_transport(Transport wanted, TransportFacts const& facts) {
  if (wanted == Transport::automatic) {
    if (facts.on_gpus && facts.has_nccl && !facts.gpus_are_shared) return Transport::nccl;
    return facts.mpi_takes_device_memory ? Transport::mpi : Transport::mpi_staged;
  }
  if (wanted == Transport::process_group) {
    throw InputError("transport", "transport = process_group is not for ranks that MPI joins: use auto");
  }
  if (wanted == Transport::mpi && !facts.mpi_takes_device_memory) {
    throw InputError(
        "transport",
        "transport = mpi needs an MPI that is known to take GPU memory, and this one is not: use auto or mpi_staged, "
        "or set SHARDOPS_GPU_AWARE_MPI=1 if it does");
  }
  if (wanted == Transport::nccl && !facts.has_nccl) {
    throw InputError("transport",
                     "transport = nccl needs a GPU build with NCCL or RCCL, and this build has neither: use auto");
  }
  if (wanted == Transport::nccl && facts.gpus_are_shared) {
    throw InputError(
        "transport",
        "transport = nccl needs a GPU for each rank, and some ranks share one: use fewer ranks on a node, or auto");
  }
  return wanted;
}

}  // namespace shardops
