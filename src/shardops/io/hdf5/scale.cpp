#include "shardops/io/hdf5/scale.hpp"

#include <algorithm>
#include <stdexcept>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/hdf5/netcdf.hpp"
#include "shardops/io/read/coordinate_variables.hpp"

namespace shardops::io {
namespace {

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
      read_scale_numbers(describe_variable(file_of(variable), path), scale);
    }
    copy_scale_attributes(Hdf5Attributes(variable), scale);
    return scale;
  } catch (std::runtime_error const&) {
    return std::nullopt;
  }
}

bool is_dimension_scale(hid_t dataset) { return text_attribute(dataset, "CLASS") == "DIMENSION_SCALE"; }

}  // namespace shardops::io
