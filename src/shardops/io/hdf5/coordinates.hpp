#pragma once

#include <string>
#include <vector>

#include "shardops/core/index.hpp"
#include "shardops/io/coordinates.hpp"

namespace shardops::io {

/// A part file, and where it begins on the joining axis.
struct PartFile {
  std::string path;
  Index offset = 0;
};

/// Those of the parts joined along `axis`, which is then `length` long. A length of 0 leaves that axis unread.
/// Throws InputError if the parts' latitudes or longitudes differ on another axis.
Coordinates joined_coordinates(std::vector<PartFile> const& parts, std::string const& variable, int axis, Index length);

}  // namespace shardops::io
