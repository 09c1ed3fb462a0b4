#pragma once

// What joins the ranks of a Group.

#include <mpi.h>

#include <memory>

#include "shardops/core/index.hpp"

namespace shardops {

enum class Reduction { sum, max, min };

/// All memory is the host's. A Group asks a single rank for nothing but its parts.
class GroupBackend {
 public:
  virtual ~GroupBackend() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual MPI_Comm mpi() const { return MPI_COMM_NULL; }

  virtual std::shared_ptr<GroupBackend> split(int color, int key) = 0;
  virtual std::shared_ptr<GroupBackend> node() = 0;
  virtual void all_gather(void const* own, std::size_t bytes, void* all) = 0;

  /// By default these go through all_gather.
  virtual void barrier();
  virtual void reduce(double* values, Index count, Reduction reduction);
  virtual void reduce(Index* values, Index count, Reduction reduction);
  virtual void broadcast(void* data, std::size_t bytes, int root);
  virtual void all_to_all(Index* values);
};

/// Collective. Duplicates `communicator`.
std::shared_ptr<GroupBackend> make_mpi_group(MPI_Comm communicator);

}  // namespace shardops
