#include "shardops/io/hdf5/hdf5.hpp"

#include <algorithm>
#include <cstdlib>

#include "shardops/core/error.hpp"
#include "shardops/io/hdf5/lzf.hpp"

namespace shardops::io {
namespace {

/// HDF5 crashes while shutting down if it ever failed to close a file, as on a full disk. Started before MPI, and
/// told to leave exit alone, it never shuts down. Every file is closed by its owner.
bool start_library() noexcept {
  setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
  setenv("HDF5_EXTFILE_PREFIX", "${ORIGIN}", 1);
  // Open MPI's other kinds of shared file pointer, which HDF5 never uses, leave files beside the output after a kill.
  setenv("OMPI_MCA_sharedfp", "sm", 0);
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  register_lzf_filter();
  return true;
}

[[maybe_unused]] bool const started = start_library();

herr_t keep_first_reason(unsigned /*depth*/, H5E_error2_t const* error, void* found) {
  auto& reason = *static_cast<std::string*>(found);
  if (reason.empty() && error->desc != nullptr) reason = error->desc;
  return 0;
}

void select(hid_t space, Box const& box) {
  if (box.empty()) return;
  std::vector<hsize_t> start;
  std::vector<hsize_t> count;
  for (Range const range : box) {
    start.push_back(range.begin);
    count.push_back(range.size());
  }
  checked(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
}

Handle selection_in(hid_t dataset, Box const& box) {
  Handle space(H5Dget_space(dataset));
  select(space, box);
  return space;
}

void write_attribute(hid_t object, char const* name, hid_t type, Shape const& shape, void const* values) {
  if (has_attribute(object, name)) checked(H5Adelete(object, name));
  Handle const attribute(H5Acreate2(object, name, type, make_space(shape), H5P_DEFAULT, H5P_DEFAULT));
  if (volume(shape) > 0) checked(H5Awrite(attribute, type, values));
}

Index count_of(hid_t attribute) { return checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute)))); }

}  // namespace

void throw_hdf5_error() {
  std::string reason;
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first_reason, &reason);
  // A failed system call comes with a dump of its arguments, of which only the system's message helps.
  std::string const marker = "error message = '";
  if (auto const at = reason.find(marker); at != std::string::npos) {
    reason.erase(0, at + marker.size());
    reason = reason.substr(0, reason.find('\''));
  }
  throw RunError(reason.empty() ? "HDF5 gave no reason" : reason);
}

Handle make_space(Shape const& shape) {
  if (shape.empty()) return Handle(H5Screate(H5S_SCALAR));
  std::vector<hsize_t> const sides(shape.begin(), shape.end());
  return Handle(H5Screate_simple(static_cast<int>(sides.size()), sides.data(), nullptr));
}

Shape shape_of_space(hid_t space) {
  std::vector<hsize_t> sides(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sides.data(), nullptr));
  Shape shape(sides.begin(), sides.end());
  if (std::any_of(shape.begin(), shape.end(), [](Index side) { return side < 0; })) {
    throw RunError("a side of the dataset overflows 64 bits");
  }
  return shape;
}

Shape shape_of_dataset(hid_t dataset) { return shape_of_space(Handle(H5Dget_space(dataset))); }

Handle make_selection(Shape const& shape, Box const& box) {
  Handle space = make_space(shape);
  select(space, box);
  return space;
}

void read_box(hid_t dataset, Box const& box, hid_t type, void* values) {
  checked(H5Dread(dataset, type, make_space(extents(box)), selection_in(dataset, box), H5P_DEFAULT, values));
}

void write_box(hid_t dataset, Box const& box, hid_t type, void const* values) {
  checked(H5Dwrite(dataset, type, make_space(extents(box)), selection_in(dataset, box), H5P_DEFAULT, values));
}

Handle make_short_float(int exponent_bits) {
  int const mantissa_bits = 15 - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  checked(H5Tset_fields(type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, (1U << (exponent_bits - 1)) - 1));
  return type;
}

Handle make_type(Element element) {
  if (element == Element::bfloat16) return make_short_float(8);
  if (element == Element::uint8) return Handle(H5Tcopy(H5T_NATIVE_UINT8));
  if (element == Element::int64) return Handle(H5Tcopy(H5T_NATIVE_INT64));
  return Handle(H5Tcopy(element == Element::float32 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
}

std::vector<std::string> members_of(hid_t group) {
  std::vector<std::string> names;
  auto const add = [](hid_t /*group*/, char const* name, H5L_info_t const* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names));
  return names;
}

std::string file_of(hid_t object) {
  return text_from([&](char* text, std::size_t size) { return H5Fget_name(object, text, size); });
}

std::string path_of(hid_t object) {
  return text_from([&](char* text, std::size_t size) { return H5Iget_name(object, text, size); });
}

bool has_attribute(hid_t object, char const* name) { return checked(H5Aexists(object, name)) > 0; }

std::string text_attribute(hid_t object, char const* name) {
  if (!has_attribute(object, name)) return {};
  Handle const attribute(H5Aopen(object, name, H5P_DEFAULT));
  Handle const type(H5Aget_type(attribute));
  if (H5Tget_class(type) != H5T_STRING || count_of(attribute) != 1) return {};
  if (checked(H5Tis_variable_str(type)) > 0) {
    char* stored = nullptr;
    checked(H5Aread(attribute, type, static_cast<void*>(&stored)));
    std::string text = stored != nullptr ? stored : "";
    H5free_memory(stored);
    return text;
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(attribute, type, text.data()));
  text = text.substr(0, text.find('\0'));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

std::optional<std::vector<long double>> number_attribute(hid_t object, char const* name) {
  if (!has_attribute(object, name)) return std::nullopt;
  Handle const attribute(H5Aopen(object, name, H5P_DEFAULT));
  H5T_class_t const kind = H5Tget_class(Handle(H5Aget_type(attribute)));
  if (kind == H5T_BITFIELD) {
    std::vector<std::uint64_t> bits(count_of(attribute));
    if (!bits.empty()) checked(H5Aread(attribute, H5T_NATIVE_B64, bits.data()));
    return std::vector<long double>(bits.begin(), bits.end());
  }
  if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) return std::nullopt;
  std::vector<long double> values(count_of(attribute));
  if (!values.empty()) checked(H5Aread(attribute, H5T_NATIVE_LDOUBLE, values.data()));
  return values;
}

void set_attribute(hid_t object, char const* name, std::string const& value) {
  Handle const type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, H5T_VARIABLE));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  char const* const text = value.c_str();
  write_attribute(object, name, type, {}, static_cast<void const*>(&text));
}

void set_attribute(hid_t object, char const* name, Index value) {
  write_attribute(object, name, H5T_NATIVE_INT64, {}, &value);
}

void set_attribute(hid_t object, char const* name, double value) {
  write_attribute(object, name, H5T_NATIVE_DOUBLE, {}, &value);
}

void set_attribute(hid_t object, char const* name, std::vector<double> const& values) {
  write_attribute(object, name, H5T_NATIVE_DOUBLE, {static_cast<Index>(values.size())}, values.data());
}

}  // namespace shardops::io
