#include "shardops/io/hdf5/encoding.hpp"

#include <fmt/core.h>

#include <cmath>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

Handle native_type(Number number) {
  if (number == Number::float16) return make_short_float(5);
  if (number == Number::bfloat16) return make_short_float(8);
  std::vector<std::pair<Number, hid_t>> const types{
      {Number::int8, H5T_NATIVE_INT8},     {Number::uint8, H5T_NATIVE_UINT8},   {Number::int16, H5T_NATIVE_INT16},
      {Number::uint16, H5T_NATIVE_UINT16}, {Number::int32, H5T_NATIVE_INT32},   {Number::uint32, H5T_NATIVE_UINT32},
      {Number::int64, H5T_NATIVE_INT64},   {Number::uint64, H5T_NATIVE_UINT64}, {Number::float32, H5T_NATIVE_FLOAT},
      {Number::float64, H5T_NATIVE_DOUBLE}};
  for (auto const& [known, type] : types) {
    if (known == number) return Handle(H5Tcopy(type));
  }
  return Handle(H5Tcopy(H5T_NATIVE_LDOUBLE));
}

std::string encoded_type(hid_t dataset) {
  Handle const type(H5Dget_type(dataset));
  std::size_t size = 0;
  checked(H5Tencode(type, nullptr, &size));
  std::string bytes(size, '\0');
  checked(H5Tencode(type, bytes.data(), &size));
  return bytes;
}

bool is_swapped(hid_t type) {
  H5T_order_t const order = H5Tget_order(type);
  return order != H5T_ORDER_NONE && order != H5Tget_order(H5T_NATIVE_INT);
}

Encoding encoding_of_numbers(hid_t type) {
  Handle const ordered(H5Tcopy(type));
  checked(H5Tset_order(ordered, H5Tget_order(H5T_NATIVE_INT)));
  for (auto i = static_cast<int>(Number::float64); i >= 0; --i) {
    auto const number = static_cast<Number>(i);
    if (checked(H5Tequal(ordered, native_type(number))) > 0) return {number, is_swapped(type), false, {}};
  }
  return {Number::long_double, false, true, {}};
}

char const* advice_for(H5T_class_t kind) {
  switch (kind) {
    case H5T_STRING:
      return "text: save numbers in its place";
    case H5T_COMPOUND:
      return "records or complex numbers: save each member as a dataset of its own";
    case H5T_REFERENCE:
      return "references, as a MATLAB cell array does: save one plain array";
    case H5T_OPAQUE:
    case H5T_BITFIELD:
      return "raw bytes: if they are bfloat16 values, add as = \"bfloat16\", and else save them as numbers";
    default:
      return "a list in each element: save one rectangular array of numbers";
  }
}

Encoding encoding_of_type(hid_t type, bool as_bfloat16, std::string const& address) {
  H5T_class_t const kind = H5Tget_class(type);
  // h5py saves booleans as an enumeration.
  if (kind == H5T_ENUM) return encoding_of_type(Handle(H5Tget_super(type)), as_bfloat16, address);
  bool const holds_bits = kind == H5T_INTEGER || kind == H5T_OPAQUE || kind == H5T_BITFIELD;
  if (as_bfloat16 && holds_bits && H5Tget_size(type) == 2) return {Number::bfloat16, is_swapped(type), false, {}};
  bool const holds_numbers = kind == H5T_INTEGER || kind == H5T_FLOAT;
  if (as_bfloat16 && !(holds_numbers && encoding_of_numbers(type).number == Number::bfloat16)) {
    throw InputError(
        fmt::format("as = \"bfloat16\" needs 16-bit integer or opaque data, but {} holds {}-bit {}: leave `as` out",
                    address, 8 * H5Tget_size(type), kind == H5T_FLOAT ? "reals" : "elements"));
  }
  if (!holds_numbers) throw InputError(fmt::format("{} holds {}", address, advice_for(kind)));
  return encoding_of_numbers(type);
}

double coefficient(hid_t dataset, char const* name, double otherwise, std::string const& address) {
  if (!has_attribute(dataset, name)) return otherwise;
  auto const values = number_attribute(dataset, name);
  if (values && values->size() == 1 && std::isfinite(values->front())) return static_cast<double>(values->front());
  throw InputError(fmt::format("the attribute {} of {} is not one finite number: correct or remove it", name, address));
}

Packing packing_of(hid_t dataset, std::string const& address) {
  Packing packing{coefficient(dataset, "scale_factor", 1, address), coefficient(dataset, "add_offset", 0, address), {}};
  for (char const* const name : {"_FillValue", "missing_value"}) {
    if (!has_attribute(dataset, name)) continue;
    auto const values = number_attribute(dataset, name);
    if (!values)
      throw InputError(fmt::format("the attribute {} of {} is no number: correct or remove it", name, address));
    for (long double const value : *values) {
      if (!std::isnan(value)) packing.missing.push_back(value);
    }
  }
  return packing;
}

/// Classic NetCDF had no unsigned types, and its files keep this mark when they are converted.
void apply_unsigned_mark(hid_t dataset, Encoding& encoding) {
  std::string const mark = text_attribute(dataset, "_Unsigned");
  if (mark != "true" && mark != "True") return;
  for (auto const& [with_sign, without] : {std::pair{Number::int8, Number::uint8},
                                           {Number::int16, Number::uint16},
                                           {Number::int32, Number::uint32},
                                           {Number::int64, Number::uint64}}) {
    if (encoding.number != with_sign) continue;
    encoding.number = without;
    for (long double& value : encoding.packing.missing) {
      if (value < 0) value += std::ldexp(1.0L, static_cast<int>(8 * encoding.bytes()));
    }
  }
}

/// MATLAB stores these two as integers, which are not the array's values.
void refuse_matlab_stand_ins(hid_t dataset, std::string const& address) {
  if (has_attribute(dataset, "MATLAB_empty")) throw InputError(address + " is an empty MATLAB array: save its values");
  if (text_attribute(dataset, "MATLAB_class") == "char" || has_attribute(dataset, "MATLAB_object_decode")) {
    throw InputError(address + " is MATLAB text or an object: save a numeric array");
  }
}

}  // namespace

Index Encoding::bytes() const { return static_cast<Index>(H5Tget_size(native_type(number))); }

bool Encoding::is_plain(Element element) const {
  if (swapped || packing.scales()) return false;
  if (element == Element::int64) return number == Number::int64;
  Number const same = element == Element::float32   ? Number::float32
                      : element == Element::float64 ? Number::float64
                                                    : Number::bfloat16;
  return number == same && packing.missing.empty();
}

bool Encoding::describes(hid_t dataset) const { return encoded_type(dataset) == type; }

Handle Encoding::memory_type(hid_t dataset) const {
  return widened ? native_type(number) : Handle(H5Dget_type(dataset));
}

Encoding encoding_of(hid_t dataset, bool as_bfloat16, std::string const& address) {
  refuse_matlab_stand_ins(dataset, address);
  Encoding encoding = encoding_of_type(Handle(H5Dget_type(dataset)), as_bfloat16, address);
  encoding.packing = packing_of(dataset, address);
  encoding.type = encoded_type(dataset);
  apply_unsigned_mark(dataset, encoding);
  return encoding;
}

}  // namespace shardops::io
