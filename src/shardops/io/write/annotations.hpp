#pragma once

// A tensor's dimension scales and attributes in an output, kept as NetCDF-4 would keep them.

#include <string>
#include <vector>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/hdf5/hdf5.hpp"

namespace shardops::io {

/// The scales become datasets of `group`, beside the tensor.
void annotate(hid_t group, std::string const& tensor, Annotations const& annotations);

Annotations annotations_of(hid_t dataset);

/// No less than their values take in a file.
Index stored_bytes(Annotations const& annotations);

/// The datasets of a step's group that are not dimension scales.
std::vector<std::string> tensors_in(hid_t group);

}  // namespace shardops::io
