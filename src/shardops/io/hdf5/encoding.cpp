#include "shardops/io/hdf5/encoding.hpp"

#include <fmt/format.h>

#include "shardops/core/error.hpp"
#include "shardops/io/hdf5/netcdf.hpp"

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

/// The type of the numbers in an array or an enumeration, as h5py's booleans are. Adds an array's axes to `shape`.
Handle number_type(Handle type, Shape& shape) {
  if (H5Tget_class(type) == H5T_ARRAY) {
    std::vector<hsize_t> sides(checked(H5Tget_array_ndims(type)));
    checked(H5Tget_array_dims2(type, sides.data()));
    shape.insert(shape.end(), sides.begin(), sides.end());
  } else if (H5Tget_class(type) != H5T_ENUM) {
    return type;
  }
  return number_type(Handle(H5Tget_super(type)), shape);
}

/// Has the widest numbers of its kind in place of those of `type`.
Handle widened_type(hid_t type) {
  if (H5Tget_class(type) == H5T_BITFIELD) return Handle(H5Tcopy(H5T_NATIVE_B64));
  if (H5Tget_class(type) != H5T_ARRAY) return native_type(Number::long_double);
  std::vector<hsize_t> sides(checked(H5Tget_array_ndims(type)));
  checked(H5Tget_array_dims2(type, sides.data()));
  return Handle(H5Tarray_create2(widened_type(Handle(H5Tget_super(type))), sides.size(), sides.data()));
}

bool is_number(H5T_class_t kind) { return kind == H5T_INTEGER || kind == H5T_FLOAT || kind == H5T_BITFIELD; }

Encoding encoding_of_numbers(hid_t type) {
  if (H5Tget_class(type) == H5T_BITFIELD) {
    for (Number const number : {Number::uint8, Number::uint16, Number::uint32, Number::uint64}) {
      std::size_t const bytes = H5Tget_size(native_type(number));
      if (H5Tget_size(type) == bytes && H5Tget_precision(type) == 8 * bytes) return {number, is_swapped(type)};
    }
    return {Number::uint64, false, true};
  }
  Handle const ordered(H5Tcopy(type));
  checked(H5Tset_order(ordered, H5Tget_order(H5T_NATIVE_INT)));
  for (auto i = static_cast<int>(Number::float64); i >= 0; --i) {
    auto const number = static_cast<Number>(i);
    if (checked(H5Tequal(ordered, native_type(number))) > 0) return {number, is_swapped(type)};
  }
  return {Number::long_double, false, true};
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
      return "raw bytes: if they are bfloat16 values, add as = \"bfloat16\", and else save them as numbers";
    case H5T_VLEN:
      return "a list in each element: save one rectangular array of numbers";
#if H5_VERS_MAJOR >= 2
    case H5T_COMPLEX:
      return "complex numbers: save the real and imaginary parts as datasets of their own";
#endif
    default:
      return "a type that is no number: save numbers in its place";
  }
}

Encoding encoding_of_type(hid_t type, bool as_bfloat16, std::string const& address) {
  H5T_class_t const kind = H5Tget_class(type);
  bool const holds_bits = kind == H5T_INTEGER || kind == H5T_OPAQUE || kind == H5T_BITFIELD;
  if (as_bfloat16 && holds_bits && H5Tget_size(type) == 2) return {Number::bfloat16, is_swapped(type)};
  if (as_bfloat16 && !(is_number(kind) && encoding_of_numbers(type).number == Number::bfloat16)) {
    refuse_as_bfloat16(number_type_of(type), address);
  }
  if (!is_number(kind)) throw InputError(fmt::format("{} holds {}", address, advice_for(kind)));
  return encoding_of_numbers(type);
}

/// MATLAB stores these two as integers, which are not the array's values.
void refuse_matlab_stand_ins(hid_t dataset, std::string const& address) {
  if (has_attribute(dataset, "MATLAB_empty")) throw InputError(address + " is an empty MATLAB array: save its values");
  if (text_attribute(dataset, "MATLAB_class") == "char" || has_attribute(dataset, "MATLAB_object_decode")) {
    throw InputError(address + " is MATLAB text or an object: save a numeric array");
  }
}

}  // namespace

NumberType number_type_of(hid_t type) {
  H5T_class_t const kind = H5Tget_class(type);
  return {kind == H5T_FLOAT, kind == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_2, H5Tget_size(type)};
}

bool describes(Encoding const& encoding, hid_t dataset) { return encoded_type(dataset) == encoding.type; }

Handle memory_type(Encoding const& encoding, hid_t dataset) {
  return encoding.widened ? widened_type(Handle(H5Dget_type(dataset))) : Handle(H5Dget_type(dataset));
}

bool holds_numbers(hid_t dataset) {
  Shape ignored;
  return is_number(H5Tget_class(number_type(Handle(H5Dget_type(dataset)), ignored)));
}

Encoding encoding_of(hid_t dataset, bool as_bfloat16, std::string const& address) {
  refuse_matlab_stand_ins(dataset, address);
  Shape element_shape;
  Handle const type = number_type(Handle(H5Dget_type(dataset)), element_shape);
  Encoding encoding = encoding_of_type(type, as_bfloat16, address);
  encoding.element_shape = element_shape;
  encoding.type = encoded_type(dataset);
  apply_attributes(Hdf5Attributes(dataset), number_type_of(type), is_netcdf_variable(dataset), address, encoding);
  return encoding;
}

}  // namespace shardops::io
