#pragma once

#include <string>
#include <vector>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/pieces.hpp"

namespace shardops::io {

/// A tensor seen through NumPy's basic indexing, with positive steps.
class Slice {
 public:
  /// `text` is what would stand between the brackets. Throws InputError if it is no such thing, or does not fit.
  Slice(Shape const& before, std::string const& text);

  Shape const& shape() const { return after_; }
  /// The elements that are kept, with the axes of the tensor before.
  Lattice const& lattice() const { return lattice_; }
  Window on_lattice(Window const& window) const;
  AxisFate fate_of(int axis) const { return fates_[axis]; }
  /// The same for all spellings, and empty if the tensor stays as it was.
  std::string const& fingerprint() const { return fingerprint_; }

 private:
  /// One for each axis before.
  std::vector<AxisFate> fates_;
  Lattice lattice_;
  Shape after_;
  std::string fingerprint_;
};

}  // namespace shardops::io
