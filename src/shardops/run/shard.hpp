#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/views.hpp"

namespace shardops::run {

/// One rank's part of a tensor, in device memory: its boxes, one after another. Copies share the memory.
struct Shard {
  Element element = Element::float32;
  std::vector<Box> boxes;
  Buffer<char> memory;

  Index size() const { return memory.size() / size_of(element); }

  /// Null for an empty shard.
  template <class T>
  T* data() const {
    if (size() > 0 && element != element_of<T>()) throw std::logic_error("a shard is used as the wrong type");
    return reinterpret_cast<T*>(memory.data());
  }

  /// For a shard of one box. One without a box gives an empty view.
  template <class T, int Rank>
  Out<T, Rank> view() const {
    if (boxes.empty()) return {};
    if (boxes.size() > 1 || boxes[0].size() != Rank) throw std::logic_error("a shard is used with the wrong shape");
    return shaped_view<Rank>(data<T>(), extents(boxes[0]));
  }
};

/// A step's inputs, or its outputs, by name.
class Shards {
 public:
  void add(std::string const& name, Shard const& shard) { shards_[name] = shard; }

  bool has(std::string const& name) const { return shards_.count(name) > 0; }

  /// An empty shard for a tensor that the step does not have.
  Shard const& operator[](std::string const& name) const {
    auto const found = shards_.find(name);
    return found == shards_.end() ? absent_ : found->second;
  }

 private:
  std::map<std::string, Shard> shards_;
  Shard absent_;
};

}  // namespace shardops::run
