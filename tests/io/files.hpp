#pragma once

// Makes the HDF5 files that the tests read.

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/read/source.hpp"
#include "support/program.hpp"

namespace shardops::test {

using io::Handle;
using Values = std::vector<double>;

/// first, first + 1, ...
Values counting(Index count, double first = 0);

/// Creates the file if it is missing.
Handle open_to_change(std::string const& path);

/// A dataset of `type`, to which HDF5 converts the values, if there are any.
Handle save(std::string const& path, std::string const& name, Shape const& shape, Values const& values,
            hid_t type = H5T_NATIVE_DOUBLE, hid_t creation = H5P_DEFAULT);

/// Creation properties.
Handle chunked(Shape const& chunk);

/// An attribute of `type`.
void set_numbers(hid_t object, char const* name, Values const& values, hid_t type);

/// Makes these datasets of the same file the scales of the axes. An empty name stands for none.
void attach_scales(hid_t dataset, std::vector<std::string> const& scales);

/// What NetCDF writes for a dimension that has no variable.
void save_dimension(std::string const& path, std::string const& name, Index length);

/// An axis of a field, and its coordinate variable.
struct Axis {
  std::string name;
  Values values;
  std::vector<std::pair<char const*, std::string>> attributes{};
};

/// Replaces the file with one whose /x lies along these axes, which are saved in float32.
void save_field(std::string const& path, std::vector<Axis> const& axes);

/// first, first + step, ...
Values spaced(Index count, double first, double step);

/// The whole dataset, as HDF5 by itself reads it.
Values load(std::string const& path, std::string const& name);

TensorForm stored(std::string const& path, std::string const& name = "/x");

Values read_as(Element element, io::Source const& source, std::vector<Box> const& boxes);
Values read_whole(TensorForm const& form, Element element = Element::float64);

/// Matches a message that has all these words.
testing::Matcher<std::string> mentions(std::vector<std::string> const& words);

}  // namespace shardops::test
