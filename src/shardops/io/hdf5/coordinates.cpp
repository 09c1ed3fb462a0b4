#include "shardops/io/hdf5/coordinates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "shardops/io/hdf5/dataset.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/hdf5/netcdf.hpp"
#include "shardops/io/hdf5/scale.hpp"
#include "shardops/io/join_scales.hpp"

namespace shardops::io {
namespace {

/// More than any grid has. It keeps an absurd file from taking the memory.
constexpr Index longest_coordinate = Index{1} << 24;

/// The words by which files make a coordinate known.
struct Angle {
  Coordinate Coordinates::*member;
  std::string name;
  std::string direction;
  std::string axis;
};

std::array<Angle, 2> const& angles() {
  static std::array<Angle, 2> const both{
      {{&Coordinates::latitude, "latitude", "north", "y"}, {&Coordinates::longitude, "longitude", "east", "x"}}};
  return both;
}

std::string lower_case(std::string text) {
  std::transform(text.begin(), text.end(), text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

/// How surely a variable holds this angle: by CF's units, else by a name, else by its axis, and 0 if it does not.
int evidence_for(Angle const& angle, hid_t variable, std::string const& path) {
  std::string const units = lower_case(text_attribute(variable, "units"));
  bool const is_degrees = units.rfind("degree", 0) == 0;
  std::string const direction = units.substr(std::min(units.find_first_not_of("s_ ", 6), units.size()));
  if (is_degrees && (direction == angle.direction || direction == angle.direction.substr(0, 1))) return 3;
  for (std::string const& name : {path.substr(path.rfind('/') + 1), text_attribute(variable, "NAME"),
                                  text_attribute(variable, "standard_name"), text_attribute(variable, "long_name")}) {
    if (lower_case(name) == angle.name || lower_case(name) == angle.name.substr(0, 3)) return 2;
  }
  // The axes of a map projection are X and Y too, in metres.
  return (is_degrees || units.empty()) && lower_case(text_attribute(variable, "axis")) == angle.axis ? 1 : 0;
}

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
  if (stored.shape.size() != 1 || count > longest_coordinate) return {};
  if (count != shape_of_dataset(field)[axis] && count != shape_of_variable(field)[axis]) return {};
  std::vector<double> values(count);
  if (count > 0) read_hyperslabs(stored.slabs, {Window::row_major({{0, count}}, Element::float64, values.data())});
  if (lower_case(text_attribute(variable, "units")).rfind("rad", 0) == 0) {
    for (double& value : values) value *= 180 / M_PI;
  }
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

/// A coordinate on `unread_axis` gets no values, and with one there are no scales.
Coordinates coordinates_of(std::string const& file, std::string const& name, int unread_axis) {
  return reading(address_of(file, name), [&] {
    Handle const root = open_input(file);
    Handle const field = open_dataset(root, path_of_variable(root, name));
    auto const dimensions = dimensions_of(field);
    Coordinates found;
    for (Handle const& variable : candidates_for(field, dimensions)) {
      if (H5Iget_type(variable) != H5I_DATASET || is_bare_dimension(variable)) continue;
      std::string const path = path_of(variable);
      int const lead = evidence_for(angles()[0], variable, path) - evidence_for(angles()[1], variable, path);
      Coordinate& coordinate = lead > 0 ? found.latitude : found.longitude;
      auto const own = dimensions_of(variable);
      if (lead == 0 || coordinate.axis >= 0 || own.size() != 1 || !holds_numbers(variable)) continue;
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

/// How `own` differs from `first`, or nothing. Longitudes a whole turn apart are the same.
std::string difference_of(Coordinate const& own, Coordinate const& first) {
  if (own.axis != first.axis) return fmt::format("they lie on axis {}, against {}", own.axis, first.axis);
  auto const distance = [](double a, double b) { return std::fabs(std::remainder(a - b, 360)); };
  std::size_t const count = std::min(own.degrees.size(), first.degrees.size());
  for (std::size_t i = 0; i < count; ++i) {
    double const step = distance(first.degrees[i], first.degrees[i > 0 ? i - 1 : 1 % count]);
    // A lone value has no step, and may have been rounded to float32.
    if (distance(own.degrees[i], first.degrees[i]) > std::max(coordinate_tolerance * step, 1e-4)) {
      return fmt::format("number {} is {:g}, against {:g}", i, own.degrees[i], first.degrees[i]);
    }
  }
  return {};
}

}  // namespace

Coordinates joined_coordinates(std::vector<PartFile> const& parts, std::string const& variable, int axis,
                               Index length) {
  bool const reads_axis = length > 0 && length <= longest_coordinate;
  Coordinates joined;
  for (PartFile const& part : parts) {
    Coordinates const found = coordinates_of(part.path, variable, reads_axis ? -1 : axis);
    if (&part == &parts.front()) {
      joined.scales = found.scales;
    } else {
      join_scales(joined.scales, found.scales, axis);
    }
    for (Angle const& angle : angles()) {
      Coordinate const& own = found.*angle.member;
      Coordinate& whole = joined.*angle.member;
      if (own.axis < 0) continue;
      if (whole.axis < 0)
        whole = own.axis == axis ? Coordinate{axis, std::vector<double>(reads_axis ? length : 0, NAN)} : own;
      if (own.axis == axis && whole.axis == axis) {
        Index const count = std::min(static_cast<Index>(own.degrees.size()), length - part.offset);
        if (count > 0) std::copy_n(own.degrees.begin(), count, whole.degrees.begin() + part.offset);
      } else if (std::string const difference = difference_of(own, whole); !difference.empty()) {
        throw InputError(
            fmt::format("{} has other {}s than the parts before it ({}): put them on one grid, or correct `axis`",
                        address_of(part.path, variable), angle.name, difference));
      }
    }
  }
  for (Scale& scale : joined.scales) {
    if (scale.axis == axis && scale.size() != length) scale = {axis, scale.name};
  }
  return joined;
}

}  // namespace shardops::io
