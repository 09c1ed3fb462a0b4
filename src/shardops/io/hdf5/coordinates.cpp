#include "shardops/io/hdf5/coordinates.hpp"

#include <cmath>
#include <filesystem>
#include <sstream>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/hdf5/netcdf.hpp"
#include "shardops/io/hdf5/scale.hpp"
#include "shardops/io/read/coordinate_variables.hpp"

namespace shardops::io {
namespace {

/// The field's dimension scales, the last axis first, and then the variables that its `coordinates` names.
std::vector<Handle> candidates_for(hid_t field, std::vector<Dimension> const& dimensions) {
  std::vector<Handle> candidates;
  // A copy of a dataset may keep references and names that lead nowhere.
  auto const add = [&](hid_t id) {
    if (id >= 0) candidates.emplace_back(id);
  };
  for (auto axis = dimensions.size(); axis-- > 0;) {
    for (hobj_ref_t const& scale : dimensions[axis].scales)
      add(H5Rdereference2(field, H5P_DEFAULT, H5R_OBJECT, &scale));
  }
  std::istringstream names(text_attribute(field, "coordinates"));
  for (std::string name; names >> name;) {
    // In the field's own group, or in one above it.
    for (std::filesystem::path group = path_of(field); group.has_relative_path();) {
      group = group.parent_path();
      add(H5Oopen(field, path_of_variable(field, (group / name).lexically_normal()).c_str(), H5P_DEFAULT));
    }
  }
  return candidates;
}

/// None if the variable is not as long as that axis of the field.
std::vector<double> degrees_of(hid_t variable, std::string const& path, hid_t field, int axis) {
  Dataset const stored = describe_variable(file_of(variable), path);
  Index const count = volume(stored.shape);
  if (stored.shape.size() != 1) return {};
  Index const length = shape_of_variable(field)[axis];
  if (count == 0 || length > longest_coordinate || (count != shape_of_dataset(field)[axis] && count != length))
    return {};
  std::vector<double> values = degrees_in(stored, Hdf5Attributes(variable));
  values.resize(length, NAN);
  return values;
}

/// For each axis that is no angle, the first candidate along it that has values, or else its dimension's name.
void add_scales(hid_t field, std::vector<Dimension> const& dimensions, Coordinates& found) {
  auto const candidates = candidates_for(field, dimensions);
  Shape const shape = shape_of_variable(field);
  for (int axis = 0; axis < static_cast<int>(dimensions.size()); ++axis) {
    if (axis == found.latitude.axis || axis == found.longitude.axis) continue;
    std::optional<Scale> best;
    for (Handle const& variable : candidates) {
      if (H5Iget_type(variable) != H5I_DATASET || (best && best->size() > 0)) continue;
      auto const own = dimensions_of(variable);
      if (own.size() != 1 || !dimensions[axis].is(own[0]) || shape_of_dataset(variable)[0] > longest_coordinate)
        continue;
      auto scale = read_scale(variable, axis);
      if (!scale) continue;
      if (scale->size() == 0 || scale->size() == shape[axis]) best = std::move(scale);
    }
    if (best) found.scales.push_back(std::move(*best));
  }
}

}  // namespace

Coordinates hdf5_coordinates(std::string const& file, std::string const& name, int unread_axis) {
  return reading(address_of(file, name), [&] {
    Handle const root = open_input(file);
    Handle const field = open_dataset(root, path_of_variable(root, name));
    auto const dimensions = dimensions_of(field);
    Coordinates found;
    for (Handle const& variable : candidates_for(field, dimensions)) {
      if (H5Iget_type(variable) != H5I_DATASET || is_bare_dimension(variable)) continue;
      std::string const path = path_of(variable);
      Coordinate* const angle = angle_held_by(Hdf5Attributes(variable), path.substr(path.rfind('/') + 1), found);
      auto const own = dimensions_of(variable);
      if (angle == nullptr || angle->axis >= 0 || own.size() != 1 || !holds_numbers(variable)) continue;
      Coordinate& coordinate = *angle;
      for (int axis = 0; axis < static_cast<int>(dimensions.size()); ++axis) {
        if (dimensions[axis].is(own[0])) coordinate.axis = axis;
      }
      if (coordinate.axis < 0 || coordinate.axis == unread_axis) continue;
      coordinate.degrees = degrees_of(variable, path, field, coordinate.axis);
      if (coordinate.degrees.empty()) coordinate.axis = -1;
    }
    if (unread_axis < 0) add_scales(field, dimensions, found);
    return found;
  });
}

}  // namespace shardops::io
