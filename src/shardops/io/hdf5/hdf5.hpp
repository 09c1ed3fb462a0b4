#pragma once

// A thin layer over HDF5's C interface. Failures throw RunError with HDF5's own reason.

#include <hdf5.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shardops/core/element.hpp"
#include "shardops/core/shape.hpp"

namespace shardops::io {

[[noreturn]] void throw_hdf5_error();

template <class Status>
Status checked(Status status) {
  if (status < 0) throw_hdf5_error();
  return status;
}

/// Owns an identifier of any kind.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

  /// Unlike the destructor, reports a failure to write.
  void close() { checked(H5Idec_ref(release())); }
  hid_t release() { return std::exchange(id_, -1); }

 private:
  hid_t id_ = -1;
};

/// The text that a call like H5Iget_name gives, which is asked for its length first.
template <class Get>
std::string text_from(Get const& get) {
  std::string text(checked(get(nullptr, 0)), '\0');
  checked(get(text.data(), text.size() + 1));
  return text;
}

Handle make_space(Shape const& shape);
Shape shape_of_space(hid_t space);
Shape shape_of_dataset(hid_t dataset);
/// The space of `shape`, with `box` selected.
Handle make_selection(Shape const& shape, Box const& box);

/// Moves a box of a dataset from or to row-major memory.
void read_box(hid_t dataset, Box const& box, hid_t type, void* values);
void write_box(hid_t dataset, Box const& box, hid_t type, void const* values);

/// A 16-bit float in this machine's byte order: float16 has 5 exponent bits and bfloat16 has 8.
Handle make_short_float(int exponent_bits);
Handle make_type(Element element);

/// The names of a group's links, sorted.
std::vector<std::string> members_of(hid_t group);
/// The path of the file that holds an object.
std::string file_of(hid_t object);
/// Its path in that file.
std::string path_of(hid_t object);

bool has_attribute(hid_t object, char const* name);
/// Empty if the attribute is missing, or is not one string.
std::string text_attribute(hid_t object, char const* name);
/// Wide enough for every integer. None if the attribute is missing, or is not numeric.
std::optional<std::vector<long double>> number_attribute(hid_t object, char const* name);

/// These replace an attribute of that name.
void set_attribute(hid_t object, char const* name, std::string const& value);
void set_attribute(hid_t object, char const* name, Index value);
void set_attribute(hid_t object, char const* name, double value);
void set_attribute(hid_t object, char const* name, std::vector<double> const& values);

}  // namespace shardops::io
