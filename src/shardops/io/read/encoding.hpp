#pragma once

#include <string>

#include "shardops/core/element.hpp"
#include "shardops/core/shape.hpp"
#include "shardops/io/read/packing.hpp"

namespace shardops::io {

enum class Number {
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  long_double
};

/// How the bytes of a dataset stand for numbers.
struct Encoding {
  Number number = Number::float32;
  /// The byte order is not this machine's.
  bool swapped = false;
  /// The stored type is a rare one, which HDF5 widens to `number`. It converts no others, being slow at it, and
  /// wrong in its rounding.
  bool widened = false;
  Packing packing{};
  /// The axes of an element that is an array. They follow the dataset's.
  Shape element_shape{};
  /// In HDF5 the stored type, as H5Tencode gives it.
  std::string type{};

  /// Of one number.
  Index bytes() const;
  bool is_real() const { return number >= Number::float16; }
  bool is_unsigned() const;
  /// Whether the stored bytes are already the values, but for those that are missing.
  bool is_plain(Element element) const;
};

/// Refuses `as = "bfloat16"` for data of another width or kind.
[[noreturn]] void refuse_as_bfloat16(NumberType type, std::string const& address);

/// For a format that names its types. With `as_bfloat16`, 16-bit integers hold the bits of that.
Encoding encoding_of(Number number, bool swapped, bool as_bfloat16, std::string const& address);

/// Adds what the attributes say of numbers that are stored as `type`.
void apply_attributes(Attributes const& attributes, NumberType type, bool is_netcdf, std::string const& address,
                      Encoding& encoding);

}  // namespace shardops::io
