#include "shardops/core/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <exception>
#include <new>
#include <utility>

#include "shardops/core/error.hpp"
#include "shardops/core/group_backend.hpp"
#include "shardops/core/shape.hpp"

namespace shardops {
namespace {

class SingleProcess final : public GroupBackend {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  std::shared_ptr<GroupBackend> split(int /*color*/, int /*key*/) override { return node(); }
  std::shared_ptr<GroupBackend> node() override { return std::make_shared<SingleProcess>(); }
  void all_gather(void const* own, std::size_t bytes, void* all) override { std::memcpy(all, own, bytes); }
};

template <class T>
void reduce_over(Group const& group, T* values, Index count, Reduction reduction) {
  if (group.size() > 1 && count > 0) group.group_backend()->reduce(values, count, reduction);
}

}  // namespace

Group::Group(MPI_Comm communicator) : Group(make_mpi_group(communicator)) {}

Group::Group(std::shared_ptr<GroupBackend> backend)
    : group_backend_(std::move(backend)), rank_(group_backend_->rank()), size_(group_backend_->size()) {}

Group Group::alone() { return Group(std::make_shared<SingleProcess>()); }

MPI_Comm Group::mpi() const { return group_backend_->mpi(); }

Group Group::split(int color, int key) const {
  barrier();  // the split blocks, so wait for the others where a stop is still heard
  return Group(group_backend_->split(color, key));
}

Group Group::node() const {
  barrier();
  return Group(group_backend_->node());
}

void Group::barrier() const {
  if (size_ > 1) group_backend_->barrier();
}

void Group::all_gather_bytes(void const* own, std::size_t bytes, void* all) const {
  if (bytes == 0) return;
  if (size_ > 1) return group_backend_->all_gather(own, bytes, all);
  std::memcpy(all, own, bytes);
}

void Group::sum(double* values, Index count) const { reduce_over(*this, values, count, Reduction::sum); }
void Group::sum(Index* values, Index count) const { reduce_over(*this, values, count, Reduction::sum); }

double Group::max(double value) const {
  reduce_over(*this, &value, 1, Reduction::max);
  return value;
}

Index Group::max(Index value) const {
  reduce_over(*this, &value, 1, Reduction::max);
  return value;
}

Index Group::min(Index value) const {
  reduce_over(*this, &value, 1, Reduction::min);
  return value;
}

std::vector<Index> Group::all_to_all(std::vector<Index> values) const {
  if (size_ > 1) group_backend_->all_to_all(values.data());
  return values;
}

std::string Group::broadcast(std::string text, int root) const {
  if (size_ == 1) return text;
  std::size_t length = text.size();
  group_backend_->broadcast(&length, sizeof length, root);
  text.resize(length);
  if (length > 0) group_backend_->broadcast(text.data(), length, root);
  return text;
}

void Group::agree(FunctionRef<void()> work) const {
  std::string kind;
  std::string key;
  std::string message;
  try {
    work();
  } catch (InputError const& error) {
    kind = "input";
    key = error.key();
    message = error.what();
  } catch (std::bad_alloc const&) {
    kind = "run";
    message = fmt::format("rank {} ran out of memory", rank_);
  } catch (std::exception const& error) {
    kind = "run";
    message = error.what();
  }
  auto const first = static_cast<int>(min(kind.empty() ? size_ : rank_));
  if (first == size_) return;
  kind = broadcast(kind, first);
  key = broadcast(key, first);
  message = broadcast(message, first);
  if (kind == "input") throw InputError(key, message);
  throw RunError(message);
}

void Group::require_same(std::string const& key, std::vector<Index> const& values) const {
  if (size_ == 1) return;
  auto const show = [](std::vector<Index> const& list) {
    return list.size() == 1 ? std::to_string(list[0]) : to_string(list);
  };
  std::string const first = broadcast(show(values), 0);
  agree([&] {
    if (show(values) == first) return;
    throw InputError(key, fmt::format("{} must be the same on every rank, but is {} on rank 0 and {} on rank {}", key,
                                      first, show(values), rank_));
  });
}

void Group::require_same(std::string const& key, double value) const {
  if (size_ == 1) return;
  auto const all = all_gather(value);
  auto const other = std::find_if(
      all.begin(), all.end(), [&](double each) { return each != all[0] && !(std::isnan(each) && std::isnan(all[0])); });
  if (other == all.end()) return;
  throw InputError(key, fmt::format("{} must be the same on every rank, but is {} on rank 0 and {} on rank {}", key,
                                    all[0], *other, other - all.begin()));
}

}  // namespace shardops
