#pragma once

#include <string>

#include "shardops/io/hdf5/packing.hpp"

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
  /// The stored type, as H5Tencode gives it.
  std::string type{};

  /// Of one number.
  Index bytes() const;
  /// Whether the stored bytes are already the values, but for those that are missing.
  bool is_plain(Element element) const;
  /// Whether the dataset still has the type that this was made from.
  bool describes(hid_t dataset) const;
  /// The type to give H5Dread.
  Handle memory_type(hid_t dataset) const;
};

/// Reals, integers, enumerations, bitfields, or arrays of these.
bool holds_numbers(hid_t dataset);

/// Throws InputError, naming `address`, unless the dataset holds numbers.
Encoding encoding_of(hid_t dataset, bool as_bfloat16, std::string const& address);

}  // namespace shardops::io
