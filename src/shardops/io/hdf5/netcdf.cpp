#include "shardops/io/hdf5/netcdf.hpp"

#include <algorithm>
#include <filesystem>

#include "shardops/io/hdf5/input_file.hpp"

namespace shardops::io {

bool is_netcdf_variable(hid_t dataset) {
  // NetCDF before 4.4.1 may leave neither mark.
  std::filesystem::path const suffix = std::filesystem::path(file_of(dataset)).extension();
  return suffix == ".nc" || suffix == ".nc4" || has_attribute(dataset, "_Netcdf4Coordinates") ||
         has_attribute(Handle(H5Gopen2(dataset, "/", H5P_DEFAULT)), "_NCProperties");
}

bool is_bare_dimension(hid_t dataset) { return text_attribute(dataset, "NAME").rfind(bare_dimension_label, 0) == 0; }

std::string path_of_variable(hid_t group, std::string const& name) {
  std::string const displaced = std::string(name).insert(name.rfind('/') + 1, "_nc4_non_coord_");
  return H5Lexists(group, displaced.c_str(), H5P_DEFAULT) > 0 ? displaced : name;
}

bool Dimension::is(Dimension const& other) const {
  if (scales.empty() || other.scales.empty()) return id >= 0 && id == other.id;
  return std::find_first_of(scales.begin(), scales.end(), other.scales.begin(), other.scales.end()) != scales.end();
}

std::vector<Dimension> dimensions_of(hid_t dataset) {
  std::vector<Dimension> dimensions(shape_of_dataset(dataset).size());
  if (dimensions.empty()) return dimensions;
  if (auto const ids = number_attribute(dataset, "_Netcdf4Coordinates"); ids && ids->size() == dimensions.size()) {
    for (std::size_t axis = 0; axis < ids->size(); ++axis) dimensions[axis].id = static_cast<Index>((*ids)[axis]);
  }
  if (!has_attribute(dataset, "DIMENSION_LIST")) {
    // A scale lies along itself.
    checked(H5Rcreate(&dimensions[0].scales.emplace_back(), dataset, ".", H5R_OBJECT, -1));
    return dimensions;
  }
  Handle const attribute(H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT));
  std::vector<hvl_t> lists(checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute)))));
  // Tools that copy attributes from another dataset leave lists that do not fit, or do not read.
  if (lists.size() != dimensions.size()) return dimensions;
  if (H5Aread(attribute, Handle(H5Tvlen_create(H5T_STD_REF_OBJ)), lists.data()) < 0) return dimensions;
  for (std::size_t axis = 0; axis < lists.size(); ++axis) {
    auto const* const first = static_cast<hobj_ref_t const*>(lists[axis].p);
    dimensions[axis].scales.assign(first, first + lists[axis].len);
    H5free_memory(lists[axis].p);
  }
  return dimensions;
}

Shape shape_of_variable(hid_t dataset) {
  Shape shape = shape_of_dataset(dataset);
  std::vector<hsize_t> limits(shape.size());
  checked(H5Sget_simple_extent_dims(Handle(H5Dget_space(dataset)), nullptr, limits.data()));
  if (std::count(limits.begin(), limits.end(), H5S_UNLIMITED) == 0 || !is_netcdf_variable(dataset)) return shape;
  auto const own = dimensions_of(dataset);
  Handle const root(H5Gopen2(dataset, "/", H5P_DEFAULT));
  for (std::string const& name : datasets_in(root)) {
    // One that does not open, as of a newer type, is no reason to refuse this one.
    hid_t const id = H5Dopen2(root, name.c_str(), H5P_DEFAULT);
    if (id < 0) continue;
    Handle const other(id);
    if (is_bare_dimension(other) || file_of(other) != file_of(dataset)) continue;
    Shape const sides = shape_of_dataset(other);
    auto const others = dimensions_of(other);
    for (std::size_t axis = 0; axis < own.size(); ++axis) {
      for (std::size_t i = 0; i < others.size(); ++i) {
        if (limits[axis] == H5S_UNLIMITED && own[axis].is(others[i])) shape[axis] = std::max(shape[axis], sides[i]);
      }
    }
  }
  return shape;
}

}  // namespace shardops::io
