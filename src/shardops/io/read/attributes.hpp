#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardops::io {

/// As much of a stored type as NetCDF's conventions ask about.
struct NumberType {
  bool is_real = false;
  bool is_signed_integer = false;
  std::size_t bytes = 0;
};

/// Those of one variable, in HDF5 or in classic NetCDF.
class Attributes {
 public:
  virtual ~Attributes() = default;

  virtual bool has(char const* name) const = 0;
  /// Empty if the attribute is missing, or is not one string.
  virtual std::string text(char const* name) const = 0;
  /// None if the attribute is missing, or is not numeric.
  virtual std::optional<std::vector<long double>> numbers(char const* name) const = 0;
  /// Of one that is there.
  virtual NumberType type(char const* name) const = 0;
};

}  // namespace shardops::io
