#pragma once

// What a transport implements.

#include <memory>
#include <vector>

#include "shardops/comm/message.hpp"
#include "shardops/core/group.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// One batch of messages. Destroying an unfinished one gives it up without waiting for other ranks.
class Request {
 public:
  virtual ~Request() = default;
  /// Advances the messages, and says whether all have arrived. Throws RunError.
  virtual bool arrived() = 0;
  /// Called once after they have, outside any kernel.
  virtual void finish() {}
};

class CommBackend {
 public:
  virtual ~CommBackend() = default;
  /// The messages are to and from other ranks, not empty, and short enough for an int.
  virtual std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                         std::vector<Receive> const& receives) = 0;
};

/// Whether this MPI is known to take pointers to device memory.
bool mpi_takes_device_memory();
bool has_nccl();

/// Collective.
std::shared_ptr<CommBackend> make_nccl_backend(Group const& group);
std::shared_ptr<CommBackend> make_mpi_backend(Group const& group);
std::shared_ptr<CommBackend> make_staged_backend(Group const& group);

}  // namespace shardops
