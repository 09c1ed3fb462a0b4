#pragma once

#include <memory>
#include <vector>

#include "shardops/comm/message.hpp"
#include "shardops/comm/transport.hpp"
#include "shardops/core/group.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

struct CommOptions {
  Transport transport = Transport::automatic;
  /// Longer messages go in pieces, as MPI counts in int.
  Index piece_bytes = Index{1} << 30;
};

class CommBackend;
class Request;
/// Their names in earlier releases.
using Carrier = CommBackend;
using Flight = Request;

/// Messages under way. They advance at every heartbeat of the thread that started them.
class Transfer {
 public:
  Transfer();
  explicit Transfer(std::unique_ptr<Request> request);
  Transfer(Transfer&& other) noexcept;
  Transfer& operator=(Transfer&& other) noexcept;
  ~Transfer();

  /// After it, work on the transfer's space may read what was received and overwrite what was sent. It must be called
  /// before the transfer is destroyed or assigned to; a second call does nothing. Throws RunError.
  void wait();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A group of ranks that also moves tensors. Copies share everything. Use it from one thread, and destroy it before
/// Kokkos is finalised.
class Comm : public Group {
 public:
  /// Collective. Duplicates `communicator`.
  explicit Comm(MPI_Comm communicator, CommOptions const& options = {});
  /// Collective. Shares the group. One that MPI does not join moves the tensors itself: its back end is a CommBackend.
  explicit Comm(Group const& group, CommOptions const& options = {});

  /// Collective. The part keeps the transport, and adds to the same sent_bytes.
  Comm split(int color, int key) const;

  /// Starts the messages once the work already on `space` is done. Only the ranks named take part. Between two ranks
  /// messages match in the order given, and every rank must start its transfers in one common order. Empty messages
  /// are skipped, and those to oneself are copied.
  [[nodiscard]] Transfer start(Space const& space, std::vector<Send> const& sends,
                               std::vector<Receive> const& receives) const;

  /// start, then wait.
  void exchange(Space const& space, std::vector<Send> const& sends, std::vector<Receive> const& receives) const;

  /// Never `automatic`.
  Transport transport() const { return options_.transport; }

  /// The bytes that this rank has sent to others through start. A Group's few words of agreement are not counted.
  Index sent_bytes() const { return *sent_bytes_; }

 private:
  Comm(Group const& group, CommOptions const& options, std::shared_ptr<Index> sent_bytes);

  CommOptions options_;
  std::shared_ptr<CommBackend> backend_;
  std::shared_ptr<Index> sent_bytes_;
};

}  // namespace shardops
