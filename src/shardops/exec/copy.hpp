#pragma once

#include <string>
#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// Within device memory, in the order of `space`.
void copy_bytes(Space const& space, void* to, void const* from, Index bytes);
void zero_bytes(Space const& space, void* to, Index bytes);

/// These two wait for `space`, and for the copy.
void copy_to_device(Space const& space, void* to, void const* host, Index bytes);
void copy_to_host(Space const& space, void* host, void const* from, Index bytes);

/// Copies `part` of a tensor between two row-major blocks of device memory, which hold its boxes `to_box` and
/// `from_box`. This is how halos and other messages are packed and unpacked.
void copy_box(Space const& space, void* to, Box const& to_box, void const* from, Box const& from_box, Box const& part,
              Index element_bytes);

template <class T>
Buffer<T> to_device(Space const& space, std::string const& label, std::vector<T> const& values) {
  Buffer<T> buffer(label, static_cast<Index>(values.size()));
  copy_to_device(space, buffer.data(), values.data(), buffer.size() * Index{sizeof(T)});
  return buffer;
}

template <class T>
Buffer<T> to_device(std::string const& label, std::vector<T> const& values) {
  return to_device(Space(), label, values);
}

template <class T>
std::vector<std::remove_const_t<T>> to_host(Space const& space, T* device, Index count) {
  std::vector<std::remove_const_t<T>> values(count);
  copy_to_host(space, values.data(), device, count * Index{sizeof(T)});
  return values;
}

}  // namespace shardops
