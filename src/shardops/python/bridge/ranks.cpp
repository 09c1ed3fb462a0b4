#include "shardops/comm/backend.hpp"
#include "shardops/core/error.hpp"
#include "shardops/core/group_backend.hpp"
#include "shardops/python/bridge/calls.hpp"

namespace shardops::python {
namespace {

/// The group's own threads or streams move the messages, so there is nothing to poll.
class GroupRequest final : public Request {
 public:
  explicit GroupRequest(std::function<void()> wait) : wait_(std::move(wait)) {}
  bool arrived() override { return true; }
  void finish() override { wait_(); }

 private:
  std::function<void()> wait_;
};

class ProcessGroupBackend final : public GroupBackend, public CommBackend {
 public:
  explicit ProcessGroupBackend(ProcessGroup group) : group_(std::move(group)) {}

  int rank() const override { return group_.rank; }
  int size() const override { return group_.size; }
  std::shared_ptr<GroupBackend> split(int /*color*/, int /*key*/) override { return node(); }
  std::shared_ptr<GroupBackend> node() override { throw RunError("a process group is split by its owner alone"); }

  void all_gather(void const* own, std::size_t bytes, void* all) override {
    group_.all_gather(reinterpret_cast<Address>(own), static_cast<Index>(bytes), reinterpret_cast<Address>(all));
  }

  std::unique_ptr<Request> start(Space const& /*space*/, std::vector<Send> const& sends,
                                 std::vector<Receive> const& receives) override {
    auto const listed = [](auto const& messages) {
      ProcessGroup::Messages list;
      for (auto const& message : messages)
        list.emplace_back(message.peer, reinterpret_cast<Address>(message.data), message.bytes);
      return list;
    };
    return std::make_unique<GroupRequest>(group_.start(listed(sends), listed(receives)));
  }

 private:
  ProcessGroup group_;
};

MPI_Comm communicator_of(int handle) {
  int is_running = 0;
  MPI_Initialized(&is_running);
  if (is_running == 0)
    throw InputError("comm comes from another MPI than shardops was built with: build mpi4py with the same one");
  return MPI_Comm_f2c(handle);
}

}  // namespace

Ranks::Ranks() : comm_(std::make_shared<Comm>(Group::alone())) {}
Ranks::Ranks(int mpi_handle) : comm_(std::make_shared<Comm>(communicator_of(mpi_handle))) {}
Ranks::Ranks(ProcessGroup group)
    : comm_(std::make_shared<Comm>(Group(std::make_shared<ProcessGroupBackend>(std::move(group))))) {}

Group const& Ranks::group() const { return *comm_; }

}  // namespace shardops::python
