#include "shardops/io/read/coordinate_variables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/io/formats/formats.hpp"
#include "shardops/io/join_scales.hpp"

namespace shardops::io {
namespace {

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
int evidence_for(Angle const& angle, Attributes const& attributes, std::string const& own_name) {
  std::string const units = lower_case(attributes.text("units"));
  bool const is_degrees = units.rfind("degree", 0) == 0;
  std::string const direction = units.substr(std::min(units.find_first_not_of("s_ ", 6), units.size()));
  if (is_degrees && (direction == angle.direction || direction == angle.direction.substr(0, 1))) return 3;
  for (std::string const& name :
       {own_name, attributes.text("NAME"), attributes.text("standard_name"), attributes.text("long_name")}) {
    if (lower_case(name) == angle.name || lower_case(name) == angle.name.substr(0, 3)) return 2;
  }
  // The axes of a map projection are X and Y too, in metres.
  return (is_degrees || units.empty()) && lower_case(attributes.text("axis")) == angle.axis ? 1 : 0;
}

template <class T>
std::vector<T> all_values_as(Element element, Dataset const& stored) {
  std::vector<T> values(volume(stored.shape));
  if (!values.empty()) read_hyperslabs(stored.slabs, {Window::row_major(whole(stored.shape), element, values.data())});
  return values;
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

Coordinate* angle_held_by(Attributes const& attributes, std::string const& name, Coordinates& found) {
  int const lead = evidence_for(angles()[0], attributes, name) - evidence_for(angles()[1], attributes, name);
  return lead > 0 ? &found.latitude : lead < 0 ? &found.longitude : nullptr;
}

std::vector<double> degrees_in(Dataset const& variable, Attributes const& attributes) {
  auto values = all_values_as<double>(Element::float64, variable);
  if (lower_case(attributes.text("units")).rfind("rad", 0) == 0) {
    for (double& value : values) value *= 180 / M_PI;
  }
  return values;
}

void read_scale_numbers(Dataset const& variable, Scale& scale) {
  Encoding const& encoding = variable.slabs[0].encoding;
  auto const keep = [&](auto const& values) { scale.numbers.assign(values.begin(), values.end()); };
  if (encoding.is_real() || encoding.packing.scales()) {
    keep(all_values_as<double>(Element::float64, variable));
    scale.bytes = encoding.bytes() <= 4 && !encoding.packing.scales() ? 4 : 8;
  } else {
    keep(all_values_as<Index>(Element::int64, variable));
    scale.kind = encoding.is_unsigned() ? Scale::Kind::unsigned_integer : Scale::Kind::signed_integer;
    scale.bytes = static_cast<int>(encoding.bytes());
  }
}

void copy_scale_attributes(Attributes const& attributes, Scale& scale) {
  for (char const* const name : scale_attributes) {
    if (std::string text = attributes.text(name); !text.empty()) scale.attributes[name] = std::move(text);
  }
}

Coordinates joined_coordinates(std::vector<PartFile> const& parts, int axis, Index length) {
  bool const reads_axis = length > 0 && length <= longest_coordinate;
  Coordinates joined;
  for (PartFile const& part : parts) {
    Coordinates const found = coordinates_in(part.format, part.path, part.dataset, reads_axis ? -1 : axis);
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
                        address_of(part.path, part.dataset), angle.name, difference));
      }
    }
  }
  for (Scale& scale : joined.scales) {
    if (scale.axis == axis && scale.size() != length) scale = {axis, scale.name};
  }
  return joined;
}

}  // namespace shardops::io
