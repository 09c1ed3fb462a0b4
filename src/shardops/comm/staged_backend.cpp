#include <algorithm>
#include <utility>

#include "shardops/comm/backend.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/exec/copy.hpp"

namespace shardops {
namespace {

/// Pinned memory is slow to get, so finished requests leave theirs for the next.
class StagePool {
 public:
  Buffer<char> take(Index bytes) {
    // The smallest that is large enough, or else the largest, to be replaced.
    auto const best = std::min_element(idle_.begin(), idle_.end(), [bytes](auto const& a, auto const& b) {
      return a.size() >= bytes && b.size() >= bytes ? a.size() < b.size() : a.size() > b.size();
    });
    if (best != idle_.end()) {
      Buffer<char> stage = std::move(*best);
      idle_.erase(best);
      if (stage.size() >= bytes) return stage;
    }
    return {"shardops::comm::stage", bytes, Where::pinned};
  }

  void give_back(Buffer<char> stage) { idle_.push_back(std::move(stage)); }

 private:
  std::vector<Buffer<char>> idle_;
};

class StagedRequest : public Request {
 public:
  StagedRequest(CommBackend& mpi, std::shared_ptr<StagePool> pool, Space const& space, std::vector<Send> sends,
                std::vector<Receive> const& receives)
      : pool_(std::move(pool)), space_(space), receives_(receives) {
    Index bytes = 0;
    for (Send const& message : sends) bytes += message.bytes;
    for (Receive const& message : receives) bytes += message.bytes;
    stage_ = pool_->take(bytes);

    char* next = stage_.data();
    std::vector<Receive> staged = receives;
    for (Receive& message : staged) message.data = std::exchange(next, next + message.bytes);
    for (Send& message : sends) {
      copy_to_host(space, next, message.data, message.bytes);
      message.data = std::exchange(next, next + message.bytes);
    }
    request_ = mpi.start(space, sends, staged);
  }

  bool arrived() override { return request_->arrived(); }

  void finish() override {
    char* next = stage_.data();
    for (Receive const& message : receives_) {
      copy_to_device(space_, message.data, std::exchange(next, next + message.bytes), message.bytes);
    }
    pool_->give_back(std::move(stage_));
  }

 private:
  std::shared_ptr<StagePool> pool_;
  Space space_;
  std::vector<Receive> receives_;
  Buffer<char> stage_;
  std::unique_ptr<Request> request_;
};

class StagedBackend : public CommBackend {
 public:
  explicit StagedBackend(Group const& group) : mpi_(make_mpi_backend(group)) {}

  std::unique_ptr<Request> start(Space const& space, std::vector<Send> const& sends,
                                 std::vector<Receive> const& receives) override {
    return std::make_unique<StagedRequest>(*mpi_, pool_, space, sends, receives);
  }

 private:
  std::shared_ptr<CommBackend> mpi_;
  std::shared_ptr<StagePool> pool_ = std::make_shared<StagePool>();
};

}  // namespace

std::shared_ptr<CommBackend> make_staged_backend(Group const& group) { return std::make_shared<StagedBackend>(group); }

}  // namespace shardops
