#pragma once

// From the variables that label a field's axes to its coordinates, in any format and across part files.

#include <string>
#include <vector>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/read/hyperslab.hpp"

namespace shardops::io {

/// More than any grid has. It keeps an absurd file from taking the memory.
constexpr Index longest_coordinate = Index{1} << 24;

/// The latitude or the longitude of `found`, whichever a variable of this name and these attributes holds, or null.
Coordinate* angle_held_by(Attributes const& attributes, std::string const& name, Coordinates& found);

std::vector<double> degrees_in(Dataset const& variable, Attributes const& attributes);

/// Sets the scale's numbers, unpacked, and their type.
void read_scale_numbers(Dataset const& variable, Scale& scale);
void copy_scale_attributes(Attributes const& attributes, Scale& scale);

/// A part file, and where it begins on the joining axis.
struct PartFile {
  std::string path;
  std::string dataset;
  Format format = Format::hdf5;
  Index offset = 0;
};

/// Those of the parts joined along `axis`, which is then `length` long. A length of 0 leaves that axis unread, and
/// stacked parts have the axis -1. Throws InputError if the parts' latitudes or longitudes differ on another axis.
Coordinates joined_coordinates(std::vector<PartFile> const& parts, int axis, Index length);

}  // namespace shardops::io
