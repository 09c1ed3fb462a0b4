#pragma once

// How NetCDF-4 keeps its variables and dimensions in HDF5.

#include <string>
#include <vector>

#include "shardops/io/hdf5/hdf5.hpp"

namespace shardops::io {

bool is_netcdf_variable(hid_t dataset);

/// A dimension without a variable has a dataset all the same, whose values mean nothing. Its NAME begins thus.
constexpr char const* bare_dimension_label = "This is a netCDF dimension but not a netCDF variable";
bool is_bare_dimension(hid_t dataset);

/// The path of the dataset that holds the variable `name`: another one, if a dimension has taken that name.
std::string path_of_variable(hid_t group, std::string const& name);

/// What an axis of a dataset lies along.
struct Dimension {
  std::vector<hobj_ref_t> scales;
  /// NetCDF's number for it, if the dataset gives that. It is all that a coordinate variable has for its later axes.
  Index id = -1;

  bool is(Dimension const& other) const;
};

std::vector<Dimension> dimensions_of(hid_t dataset);

/// NetCDF's unlimited dimensions are as long as their longest variable, so this may exceed the dataset's own shape.
Shape shape_of_variable(hid_t dataset);

}  // namespace shardops::io
