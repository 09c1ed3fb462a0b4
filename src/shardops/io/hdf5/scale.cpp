#include "shardops/io/hdf5/scale.hpp"

#include <algorithm>
#include <stdexcept>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/netcdf.hpp"

namespace shardops::io {
namespace {

template <class T>
std::vector<long double> all_values_as(Element element, Dataset const& stored) {
  std::vector<T> values(volume(stored.shape));
  if (!values.empty()) read_hyperslabs(stored.slabs, {Window::row_major(whole(stored.shape), element, values.data())});
  return {values.begin(), values.end()};
}

void read_scale_numbers(hid_t variable, Scale& scale) {
  Dataset const stored = describe_variable(file_of(variable), path_of(variable));
  Handle const type(H5Dget_type(variable));
  bool const is_packed = stored.slabs[0].encoding.packing.scales();
  auto const bytes = static_cast<int>(H5Tget_size(type));
  if (H5Tget_class(type) == H5T_INTEGER && !is_packed) {
    bool const is_unsigned = H5Tget_sign(type) == H5T_SGN_NONE || is_marked_unsigned(variable);
    scale.kind = is_unsigned ? Scale::Kind::unsigned_integer : Scale::Kind::signed_integer;
    scale.bytes = bytes == 1 || bytes == 2 || bytes == 4 ? bytes : 8;
    scale.numbers = all_values_as<Index>(Element::int64, stored);
  } else {
    scale.bytes = bytes <= 4 && !is_packed ? 4 : 8;
    scale.numbers = all_values_as<double>(Element::float64, stored);
  }
}

std::vector<std::string> read_scale_texts(hid_t variable) {
  Handle const type(H5Dget_type(variable));
  Shape const shape = shape_of_dataset(variable);
  std::vector<std::string> texts(volume(shape));
  if (texts.empty()) return texts;
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> stored(texts.size());
    read_box(variable, whole(shape), type, static_cast<void*>(stored.data()));
    for (std::size_t i = 0; i < texts.size(); ++i) {
      if (stored[i] != nullptr) texts[i] = stored[i];
      H5free_memory(stored[i]);
    }
    return texts;
  }
  std::size_t const width = H5Tget_size(type);
  std::string stored(texts.size() * width, '\0');
  read_box(variable, whole(shape), type, stored.data());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    texts[i] = stored.substr(i * width, width);
    texts[i].resize(std::min(texts[i].find('\0'), width));
  }
  return texts;
}

}  // namespace

std::optional<Scale> read_scale(hid_t variable, int axis) {
  try {
    std::string const path = path_of(variable);
    Scale scale{axis, path.substr(path.rfind('/') + 1)};
    if (std::string const mark = "_nc4_non_coord_"; scale.name.rfind(mark, 0) == 0) scale.name.erase(0, mark.size());
    if (is_bare_dimension(variable)) return scale;
    if (H5Tget_class(Handle(H5Dget_type(variable))) == H5T_STRING) {
      scale.kind = Scale::Kind::text;
      scale.texts = read_scale_texts(variable);
    } else {
      read_scale_numbers(variable, scale);
    }
    for (char const* const name : scale_attributes) {
      if (std::string text = text_attribute(variable, name); !text.empty()) scale.attributes[name] = std::move(text);
    }
    return scale;
  } catch (std::runtime_error const&) {
    return std::nullopt;
  }
}

bool is_dimension_scale(hid_t dataset) { return text_attribute(dataset, "CLASS") == "DIMENSION_SCALE"; }

}  // namespace shardops::io
