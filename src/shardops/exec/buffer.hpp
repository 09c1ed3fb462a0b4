#pragma once

#include <memory>
#include <string>
#include <utility>

#include "shardops/core/shape.hpp"

namespace shardops {

enum class Where {
  /// The memory of the default execution space, which in a host build is host memory.
  device,
  /// Host memory that the device copies to and from at full speed.
  pinned,
};

namespace detail {
std::shared_ptr<void> allocate(std::string const& label, Index bytes, Where where);
}

/// Uninitialised, labelled memory from Kokkos, aligned to 64 bytes. Copies share it, as views do.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  /// Throws RunError when the memory cannot be had.
  Buffer(std::string const& label, Index size, Where where = Where::device)
      : memory_(detail::allocate(label, checked_product(size, sizeof(T)), where)), size_(size) {}

  /// Someone else's memory, which must outlive every copy and may have any alignment that suits its elements.
  static Buffer borrowed(T* data, Index size) {
    Buffer buffer;
    buffer.memory_ = std::shared_ptr<void>(std::shared_ptr<void>(), data);
    buffer.size_ = size;
    return buffer;
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  Index size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  Index size_ = 0;
};

struct BufferUsage {
  Index live_bytes = 0;
  /// Since the last reset_buffer_peak().
  Index peak_bytes = 0;
  Index allocations = 0;
};

/// What this process's `device` buffers hold.
BufferUsage buffer_usage();
void reset_buffer_peak();

}  // namespace shardops
