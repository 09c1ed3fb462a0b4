#pragma once

#include <vector>

namespace shardops {

enum class Transport {
  /// NCCL when each rank has a GPU of its own, else `mpi` if it takes this build's pointers, else `mpi_staged`.
  automatic,
  mpi,
  /// MPI through host buffers.
  mpi_staged,
  /// NCCL, or RCCL on HIP.
  nccl,
  /// Whatever joins a Group that is not MPI's, such as a torch.distributed process group.
  process_group,
};

char const* name_of(Transport transport);

/// The transports that this build, with this MPI, can use.
std::vector<Transport> available_transports();

/// Throws InputError, with the cure, for one that is not among them.
void require_available(Transport transport);

namespace detail {

struct TransportFacts {
  bool on_gpus = false;
  bool gpus_are_shared = false;
  bool has_nccl = false;
  bool mpi_takes_device_memory = true;
};

/// Never `automatic`. Throws InputError for a transport that the facts rule out.
Transport choose_transport(Transport wanted, TransportFacts const& facts);

/// As far as this process alone knows them.
TransportFacts local_transport_facts();

}  // namespace detail
}  // namespace shardops
