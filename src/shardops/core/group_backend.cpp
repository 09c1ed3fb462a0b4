#include "shardops/core/group_backend.hpp"

#include <algorithm>
#include <vector>

namespace shardops {
namespace {

template <class T>
std::vector<T> gather_from_all(GroupBackend& backend, T const* own, Index count) {
  std::vector<T> all(count * backend.size());
  backend.all_gather(own, count * sizeof(T), all.data());
  return all;
}

/// In the order of the ranks, so that all get the same bits.
template <class T>
void reduce_gathered(GroupBackend& backend, T* values, Index count, Reduction reduction) {
  std::vector<T> const all = gather_from_all(backend, values, count);
  std::copy_n(all.begin(), count, values);
  for (Index i = count; i < static_cast<Index>(all.size()); ++i) {
    T& value = values[i % count];
    if (reduction == Reduction::sum) value += all[i];
    if (reduction == Reduction::max) value = greater(value, all[i]);
    if (reduction == Reduction::min) value = lesser(value, all[i]);
  }
}

}  // namespace

void GroupBackend::barrier() {
  char const token = 0;
  gather_from_all(*this, &token, 1);
}

void GroupBackend::reduce(double* values, Index count, Reduction reduction) {
  reduce_gathered(*this, values, count, reduction);
}

void GroupBackend::reduce(Index* values, Index count, Reduction reduction) {
  reduce_gathered(*this, values, count, reduction);
}

void GroupBackend::broadcast(void* data, std::size_t bytes, int root) {
  auto const count = static_cast<Index>(bytes);
  auto* const own = static_cast<char*>(data);
  std::copy_n(gather_from_all(*this, own, count).begin() + root * count, count, own);
}

void GroupBackend::all_to_all(Index* values) {
  Index const ranks = size();
  std::vector<Index> const all = gather_from_all(*this, values, ranks);
  for (Index peer = 0; peer < ranks; ++peer) values[peer] = all[peer * ranks + rank()];
}

}  // namespace shardops
