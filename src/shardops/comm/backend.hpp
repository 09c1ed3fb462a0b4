#pragma once

// What a transport implements.

#include <memory>
#include <vector>

#include "shardops/comm/message.hpp"
#include "shardops/comm/transport.hpp"
#include "shardops/core/group.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// One batch of messages. Destroying an unfinished one gives it up without waiting for other ranks.
class Request {
 public:
  virtual ~Request() = default;
  /// Advances the messages, and says whether the host has nothing more to wait for. Throws RunError.
  virtual bool arrived() = 0;
  /// Called once after that, outside any kernel. Later work on the transfer's space must find the messages there.
  virtual void finish() {}
};

class CommBackend {
 public:
  virtual ~CommBackend() = default;
  /// The messages are not empty, and short enough for an int.
  virtual std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                         std::vector<Receive> const& receives) = 0;
};

/// Whether this MPI is known to take pointers to device memory. Throws InputError for a bad SHARDOPS_GPU_AWARE_MPI.
bool mpi_takes_device_memory();
bool has_nccl();

/// Collective. Where NCCL does not work, the first throws RunError on every rank.
std::shared_ptr<CommBackend> make_nccl_backend(Group const& group);
std::shared_ptr<CommBackend> make_mpi_backend(Group const& group);
std::shared_ptr<CommBackend> make_staged_backend(Group const& group);

struct Connection {
  Transport transport;
  /// None for a single rank.
  std::shared_ptr<CommBackend> backend;
};

/// Collective, with the same arguments on every rank. `automatic` goes on to MPI, with a warning, if NCCL fails.
Connection connect_ranks(Group const& group, Transport wanted, detail::TransportFacts facts);

}  // namespace shardops
