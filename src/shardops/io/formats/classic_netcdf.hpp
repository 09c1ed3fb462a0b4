#pragma once

// NetCDF that is not HDF5: the classic, 64-bit offset and 64-bit data formats, or CDF-1, CDF-2 and CDF-5.

#include <memory>
#include <string>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/read/hyperslab.hpp"

namespace shardops::io {

/// Throws InputError if the header is damaged, or the file ends before its last value.
void require_whole_classic_netcdf(std::string const& file);

Dataset describe_classic_netcdf(std::string const& file, std::string const& name, bool as_bfloat16);

std::unique_ptr<BoxReader> open_classic_netcdf(Hyperslab const& slab);

/// A coordinate on `unread_axis` gets no values, and with one there are no scales.
Coordinates classic_netcdf_coordinates(std::string const& file, std::string const& name, int unread_axis);

}  // namespace shardops::io
