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

/// The whole dataset, as HDF5 by itself reads it.
Values load(std::string const& path, std::string const& name);

TensorForm stored(std::string const& path, std::string const& name = "/x");

Values read_as(Element element, io::Source const& source, std::vector<Box> const& boxes);
Values read_whole(TensorForm const& form, Element element = Element::float64);

/// Matches a message that has all these words.
testing::Matcher<std::string> mentions(std::vector<std::string> const& words);

}  // namespace shardops::test
