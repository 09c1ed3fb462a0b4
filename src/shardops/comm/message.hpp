#pragma once

#include "shardops/core/index.hpp"

namespace shardops {

/// Contiguous device memory on its way to `peer`.
struct Send {
  template <class T>
  Send(int to, T const* values, Index count) : peer(to), data(values), bytes(count * Index{sizeof(T)}) {}

  int peer;
  void const* data;
  Index bytes;
};

/// Contiguous device memory that `peer` fills, with exactly as many bytes.
struct Receive {
  template <class T>
  Receive(int from, T* values, Index count) : peer(from), data(values), bytes(count * Index{sizeof(T)}) {}

  int peer;
  void* data;
  Index bytes;
};

}  // namespace shardops
