#pragma once

#include <vector>

namespace shardops::io {

/// The latitudes or the longitudes along one axis of a tensor.
struct Coordinate {
  /// -1 if the tensor has none.
  int axis = -1;
  /// NaN where the file gives no value.
  std::vector<double> degrees;
};

struct Coordinates {
  Coordinate latitude;
  Coordinate longitude;
};

/// Two coordinates are the same if they differ by no more than this share of a step.
constexpr double coordinate_tolerance = 0.05;

}  // namespace shardops::io
