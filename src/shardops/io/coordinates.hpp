#pragma once

#include <map>
#include <string>
#include <vector>

#include "shardops/core/function_ref.hpp"
#include "shardops/core/index.hpp"

namespace shardops::io {

/// The latitudes or the longitudes along one axis of a tensor.
struct Coordinate {
  /// -1 if the tensor has none.
  int axis = -1;
  /// NaN where the file gives no value.
  std::vector<double> degrees;
};

/// A coordinate variable of any kind, such as a time, with all that it takes to write it again.
struct Scale {
  enum class Kind { real, signed_integer, unsigned_integer, text };

  int axis = -1;
  std::string name;
  Kind kind = Kind::real;
  /// Of a stored number.
  int bytes = 8;
  /// One for each index of the axis, unless the kind is `text`. The type is wide enough for every integer.
  std::vector<long double> numbers{};
  std::vector<std::string> texts{};
  /// Those of `scale_attributes` that it has.
  std::map<std::string, std::string> attributes{};

  Index size() const { return static_cast<Index>(kind == Kind::text ? texts.size() : numbers.size()); }
};

/// `dtype` is how xarray tells a duration from a number.
constexpr char const* scale_attributes[] = {"units", "calendar", "standard_name", "long_name",
                                            "axis",  "positive", "dtype"};

struct Coordinates {
  Coordinate latitude;
  Coordinate longitude;
  /// Those of the other axes, at most one for each.
  std::vector<Scale> scales{};
};

/// What an option such as `flip` or `slice` makes of an axis.
struct AxisFate {
  /// Its new place, or -1 if it is gone.
  int axis = -1;
  /// It keeps `count` indices, `step` apart, from `first`. A count of -1 is all of them, as they are.
  Index first = 0;
  Index step = 1;
  Index count = -1;
};

/// All the coordinates, after an option that does `fate_of(axis)` to each axis.
Coordinates rearranged(Coordinates coordinates, FunctionRef<AxisFate(int axis)> fate_of);

/// Two coordinates are the same if they differ by no more than this share of a step.
constexpr double coordinate_tolerance = 0.05;

/// What an output file says of a tensor beside its values.
struct Annotations {
  /// None, or one for each axis. One that is not as long as its axis only names it.
  std::vector<Scale> scales;
  std::map<std::string, std::vector<Index>> attributes;
};

}  // namespace shardops::io
