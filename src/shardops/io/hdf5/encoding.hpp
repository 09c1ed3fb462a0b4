#pragma once

#include <string>

#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/read/encoding.hpp"

namespace shardops::io {

NumberType number_type_of(hid_t type);

class Hdf5Attributes final : public Attributes {
 public:
  explicit Hdf5Attributes(hid_t object) : object_(object) {}

  bool has(char const* name) const override { return has_attribute(object_, name); }
  std::string text(char const* name) const override { return text_attribute(object_, name); }
  std::optional<std::vector<long double>> numbers(char const* name) const override {
    return number_attribute(object_, name);
  }
  NumberType type(char const* name) const override {
    return number_type_of(Handle(H5Aget_type(Handle(H5Aopen(object_, name, H5P_DEFAULT)))));
  }

 private:
  hid_t object_;
};

/// Reals, integers, enumerations, bitfields, or arrays of these.
bool holds_numbers(hid_t dataset);

/// Throws InputError, naming `address`, unless the dataset holds numbers.
Encoding encoding_of(hid_t dataset, bool as_bfloat16, std::string const& address);

/// Whether the dataset still has the type that the encoding was made from.
bool describes(Encoding const& encoding, hid_t dataset);

/// The type to give H5Dread.
Handle memory_type(Encoding const& encoding, hid_t dataset);

}  // namespace shardops::io
