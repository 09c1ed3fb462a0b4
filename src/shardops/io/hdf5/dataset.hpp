#pragma once

#include <set>
#include <string>
#include <vector>

#include "shardops/io/hdf5/hyperslab.hpp"

namespace shardops::io {

/// What is known of a dataset without reading its values. It holds no file open.
struct Dataset {
  Shape shape;
  /// Together they have each element once.
  std::vector<Hyperslab> slabs;
  /// All that hold its values or lead to them.
  std::set<std::string> files;
  bool has_scales = false;
};

/// Throws InputError for whatever would make reading fail, or give values that were never saved.
Dataset describe_dataset(std::string const& file, std::string const& name, bool as_bfloat16 = false);

/// The same, but in a NetCDF file `name` and the shape are the variable's, which may not be those of its dataset.
Dataset describe_variable(std::string const& file, std::string const& name, bool as_bfloat16 = false);

}  // namespace shardops::io
