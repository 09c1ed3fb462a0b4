#include "shardops/io/write/annotations.hpp"

#include <fmt/format.h>
#include <hdf5_hl.h>

#include "shardops/io/hdf5/netcdf.hpp"
#include "shardops/io/hdf5/scale.hpp"

namespace shardops::io {
namespace {

Handle stored_type_of(Scale const& scale) {
  if (scale.kind == Scale::Kind::real) return make_type(scale.bytes == 4 ? Element::float32 : Element::float64);
  if (scale.kind == Scale::Kind::text) {
    Handle type(H5Tcopy(H5T_C_S1));
    checked(H5Tset_size(type, H5T_VARIABLE));
    checked(H5Tset_cset(type, H5T_CSET_UTF8));
    return type;
  }
  Handle type(H5Tcopy(scale.kind == Scale::Kind::signed_integer ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64));
  checked(H5Tset_size(type, scale.bytes));
  return type;
}

void write_scale_values(hid_t dataset, hid_t type, Scale const& scale) {
  auto const write = [&](hid_t memory_type, auto const& values) {
    write_box(dataset, {{0, scale.size()}}, memory_type, static_cast<void const*>(values.data()));
  };
  std::vector<long double> const& numbers = scale.numbers;
  if (scale.kind == Scale::Kind::text) {
    std::vector<char const*> texts;
    texts.reserve(scale.texts.size());
    for (std::string const& text : scale.texts) texts.push_back(text.c_str());
    write(type, texts);
  } else if (scale.kind != Scale::Kind::real) {
    write(H5T_NATIVE_INT64, std::vector<Index>(numbers.begin(), numbers.end()));
  } else if (scale.bytes == 4) {
    write(type, std::vector<float>(numbers.begin(), numbers.end()));
  } else {
    write(type, std::vector<double>(numbers.begin(), numbers.end()));
  }
}

/// NetCDF's readers want a scale on every axis or on none, so an axis without values gets one that takes no room.
Handle create_scale(hid_t group, Scale const& scale, Index length) {
  bool const has_values = length > 0 && scale.size() == length;
  Handle const type = has_values ? stored_type_of(scale) : make_type(Element::float32);
  Handle const creation(H5Pcreate(H5P_DATASET_CREATE));
  checked(H5Pset_obj_track_times(creation, false));
  Handle dataset(H5Dcreate2(group, scale.name.c_str(), type, make_space({length}), H5P_DEFAULT, creation, H5P_DEFAULT));
  std::string const label = has_values ? scale.name : fmt::format("{}.{:10}", bare_dimension_label, length);
  checked(H5DSset_scale(dataset, label.c_str()));
  if (!has_values) return dataset;
  write_scale_values(dataset, type, scale);
  for (auto const& [name, text] : scale.attributes) set_attribute(dataset, name.c_str(), text);
  return dataset;
}

std::vector<std::string> attribute_names_of(hid_t object) {
  std::vector<std::string> names;
  auto const add = [](hid_t /*object*/, char const* name, H5A_info_t const* /*info*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names));
  return names;
}

}  // namespace

void annotate(hid_t group, std::string const& tensor, Annotations const& annotations) {
  if (annotations.scales.empty() && annotations.attributes.empty()) return;
  Handle const dataset(H5Dopen2(group, tensor.c_str(), H5P_DEFAULT));
  Shape const shape = shape_of_dataset(dataset);
  for (Scale const& scale : annotations.scales) {
    Handle stored = create_scale(group, scale, shape.at(scale.axis));
    checked(H5DSattach_scale(dataset, stored, scale.axis));
    stored.close();
  }
  for (auto const& [name, values] : annotations.attributes) {
    std::vector<long long> const numbers(values.begin(), values.end());
    checked(H5LTset_attribute_long_long(group, tensor.c_str(), name.c_str(), numbers.data(), numbers.size()));
  }
}

Annotations annotations_of(hid_t dataset) {
  Annotations annotations;
  for (std::string const& name : attribute_names_of(dataset)) {
    if (auto const values = number_attribute(dataset, name.c_str()))
      annotations.attributes[name].assign(values->begin(), values->end());
  }
  if (!has_attribute(dataset, "DIMENSION_LIST")) return annotations;
  auto const dimensions = dimensions_of(dataset);
  for (int axis = 0; axis < static_cast<int>(dimensions.size()); ++axis) {
    if (dimensions[axis].scales.empty()) continue;
    Handle const stored(H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, dimensions[axis].scales.data()));
    if (auto scale = read_scale(stored, axis)) annotations.scales.push_back(std::move(*scale));
  }
  return annotations;
}

Index stored_bytes(Annotations const& annotations) {
  Index bytes = 0;
  for (Scale const& scale : annotations.scales) {
    bytes += scale.size() * scale.bytes;
    // Each has a reference and a header, in a heap that grows by doubling.
    for (std::string const& text : scale.texts) bytes += 2 * (static_cast<Index>(text.size()) + 32);
  }
  for (auto const& [name, values] : annotations.attributes) bytes += static_cast<Index>(values.size() * sizeof(Index));
  return bytes;
}

std::vector<std::string> tensors_in(hid_t group) {
  std::vector<std::string> names;
  for (std::string const& name : members_of(group)) {
    if (!is_dimension_scale(Handle(H5Dopen2(group, name.c_str(), H5P_DEFAULT)))) names.push_back(name);
  }
  return names;
}

}  // namespace shardops::io
