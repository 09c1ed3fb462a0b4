#pragma once

#include <optional>

#include "shardops/io/coordinates.hpp"
#include "shardops/io/hdf5/hdf5.hpp"

namespace shardops::io {

/// A variable of one axis, unpacked, as the coordinate of `axis`. A dimension without a variable gives its name alone.
/// None if it holds neither numbers nor text, or cannot be read: no job should fail for want of a label.
std::optional<Scale> read_scale(hid_t variable, int axis);

bool is_dimension_scale(hid_t dataset);

}  // namespace shardops::io
