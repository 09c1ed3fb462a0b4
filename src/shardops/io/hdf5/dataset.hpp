#pragma once

#include <memory>
#include <string>

#include "shardops/io/read/hyperslab.hpp"

namespace shardops::io {

/// Throws InputError for whatever would make reading fail, or give values that were never saved.
Dataset describe_dataset(std::string const& file, std::string const& name, bool as_bfloat16 = false);

/// The same, but in a NetCDF file `name` and the shape are the variable's, which may not be those of its dataset.
Dataset describe_variable(std::string const& file, std::string const& name, bool as_bfloat16 = false);

/// With `revisits`, boxes may come back to a chunk after reading others.
std::unique_ptr<BoxReader> open_hdf5(Hyperslab const& slab, bool revisits);

}  // namespace shardops::io
