#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardops/core/tensor_form.hpp"
#include "shardops/io/coordinates.hpp"
#include "shardops/io/pieces.hpp"

namespace shardops::io {

/// A tensor as it is stored or made, before slice, permute, flip and reshape. Its calls mean what those of Source do.
class Origin {
 public:
  virtual ~Origin() = default;

  virtual Shape const& shape() const = 0;
  /// The windows are boxes of the lattice, and none is empty.
  virtual void read(Lattice const& lattice, std::vector<Window> const& windows) const = 0;
  /// As `read`, with NaN for the default fill of integers too.
  virtual void read_masked(Lattice const& lattice, std::vector<Window> const& windows) const { read(lattice, windows); }
  virtual void require_readable_as(Element /*element*/) const {}
  virtual Coordinates coordinates() const { return {}; }
  virtual std::vector<std::string> files() const { return {}; }
  virtual std::string fingerprint() const = 0;
};

std::unique_ptr<Origin> open_origin(StoredTensor const& tensor);
std::unique_ptr<Origin> open_origin(RandomTensor const& tensor);

}  // namespace shardops::io
