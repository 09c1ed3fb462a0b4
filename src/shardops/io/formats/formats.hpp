#pragma once

// The formats that tensors are read from. A file's first bytes tell which it has, whatever its name.

#include <memory>
#include <string>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/read/hyperslab.hpp"

namespace shardops::io {

/// Throws InputError for whatever would make reading fail. A .npy file needs no `name`, and ignores one.
Dataset describe_array(std::string const& file, std::string const& name, bool as_bfloat16);

/// With `revisits`, boxes may come back to a chunk after reading others.
std::unique_ptr<BoxReader> open_boxes(Hyperslab const& slab, bool revisits);

/// Of a dataset that `has_scales`. A coordinate on `unread_axis` gets no values, and with one there are no scales.
Coordinates coordinates_in(Format format, std::string const& file, std::string const& name, int unread_axis);

}  // namespace shardops::io
