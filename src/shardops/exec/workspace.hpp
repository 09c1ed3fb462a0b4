#pragma once

#include <stdexcept>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"

namespace shardops {

/// Borrowed device memory, handed out as typed views that lie one after another, each aligned to 64 bytes. Pass it by
/// value: what a call takes is then free again when it returns.
class Workspace {
 public:
  Workspace(void* data, Index size) : data_(static_cast<char*>(data)), size_(size) {}
  explicit Workspace(Buffer<char> const& memory) : Workspace(memory.data(), memory.size()) {}

  /// The bytes that `take_views(workspace)` takes, so that one function both sizes a workspace and lays it out. The
  /// views that it gets here have no memory.
  template <class TakeViews>
  static Index bytes_for(TakeViews const& take_views) {
    Workspace counter(nullptr, unlimited);
    take_views(counter);
    return counter.taken_;
  }

  /// Uninitialised.
  template <class T, class... Sides>
  Out<T, sizeof...(Sides)> take(Sides... sides) {
    double const bytes = (static_cast<double>(sizeof(T)) * ... * static_cast<double>(sides));
    return view_of(static_cast<T*>(advance(bytes)), sides...);
  }

  /// Takes `bytes`, as a workspace of their own.
  Workspace take_part(Index bytes) { return {advance(static_cast<double>(bytes)), bytes}; }

  /// Of the parts of `bytes` each that follow what has been taken, the one with this number: a worker's own.
  Workspace part(Index number, Index bytes) const {
    Workspace rest = *this;
    rest.take_part(number * round_up(bytes, alignment));
    return rest.take_part(bytes);
  }

 private:
  static constexpr Index alignment = 64;
  /// Sizes stop growing here, so that an absurd job is refused for its memory and does not overflow.
  static constexpr Index unlimited = Index{1} << 61;

  void* advance(double bytes) {
    Index const first = round_up(taken_, alignment);
    taken_ = static_cast<Index>(lesser(static_cast<double>(first) + bytes, 0x1p61));
    if (bytes > 0 && taken_ > size_) throw std::logic_error("a kernel takes more workspace than it asked for");
    return data_ == nullptr || bytes == 0 ? nullptr : data_ + first;
  }

  char* data_;
  Index size_;
  Index taken_ = 0;
};

}  // namespace shardops
