#pragma once

#include <mpi.h>

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "shardops/core/function_ref.hpp"
#include "shardops/core/index.hpp"

namespace shardops {

class GroupBackend;

/// Ranks that work together, and their small talk in host memory: sizes, scalars, errors. Copies share one
/// communicator. Every call but the accessors is collective.
class Group {
 public:
  /// Duplicates `communicator`, so that the caller's own messages never meet ours.
  explicit Group(MPI_Comm communicator);
  /// Ranks that something other than MPI joins.
  explicit Group(std::shared_ptr<GroupBackend> backend);
  /// This process by itself. It needs no MPI.
  static Group alone();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// MPI_COMM_NULL for a group that MPI does not join.
  MPI_Comm mpi() const;
  std::shared_ptr<GroupBackend> const& group_backend() const { return group_backend_; }

  /// The ranks that give the same `color`, in the order of their `key`.
  Group split(int color, int key) const;
  /// The ranks that share this one's memory.
  Group node() const;

  void barrier() const;

  /// Every rank's value, by rank.
  template <class T>
  std::vector<T> all_gather(T const& value) const {
    static_assert(std::is_trivially_copyable_v<T>);
    std::vector<T> values(size_);
    all_gather_bytes(&value, sizeof(T), values.data());
    return values;
  }

  /// Element by element, in place.
  void sum(double* values, Index count) const;
  void sum(Index* values, Index count) const;
  double max(double value) const;
  Index max(Index value) const;
  Index min(Index value) const;

  /// Gives values[i] to rank i, and returns what each rank gave to this one.
  std::vector<Index> all_to_all(std::vector<Index> values) const;

  std::string broadcast(std::string text, int root) const;

  /// Runs `work`, which must not communicate. If it throws on any rank, every rank throws the lowest such rank's
  /// error: an InputError as itself, and anything else as a RunError.
  void agree(FunctionRef<void()> work) const;

  /// Throws an InputError about `key` on every rank unless all give the same value.
  void require_same(std::string const& key, std::vector<Index> const& values) const;
  void require_same(std::string const& key, double value) const;

 private:
  void all_gather_bytes(void const* own, std::size_t bytes, void* all) const;

  std::shared_ptr<GroupBackend> group_backend_;
  int rank_ = 0;
  int size_ = 1;
};

/// Throws a RunError that names `call` unless `status` is MPI_SUCCESS.
void check_mpi(int status, char const* call);

}  // namespace shardops
