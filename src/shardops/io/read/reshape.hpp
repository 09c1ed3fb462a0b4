#pragma once

#include <optional>
#include <vector>

#include "shardops/io/pieces.hpp"

namespace shardops::io {

/// A row-major tensor seen under another shape of the same volume.
class Reshape {
 public:
  /// Reads windows of the tensor before the reshape.
  using Read = FunctionRef<void(std::vector<Window> const&)>;

  /// One side of `wanted` may be -1. Throws InputError if it does not fit.
  Reshape(Shape before, Shape const& wanted);

  Shape const& shape() const { return after_; }

  /// Fills windows of the reshaped tensor, none of them empty.
  void read(std::vector<Window> const& windows, Read read_before) const;

  /// The earlier axis that `axis` is, unless it was merged or split.
  std::optional<int> axis_before(int axis) const;

 private:
  /// Neighbouring axes that have the same elements before and after. Sides of 1 belong to none.
  struct Group {
    std::vector<int> before;
    std::vector<int> after;
  };

  Box widened(Box box) const;
  void add_windows(Window const& window, std::vector<Window>& before) const;
  void read_scattered(Window const& window, std::vector<Window>& direct, Read read_before) const;

  Shape before_;
  Shape after_;
  std::vector<Group> groups_;
};

}  // namespace shardops::io
