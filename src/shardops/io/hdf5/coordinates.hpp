#pragma once

#include <string>

#include "shardops/io/coordinates.hpp"

namespace shardops::io {

/// A coordinate on `unread_axis` gets no values, and with one there are no scales.
Coordinates hdf5_coordinates(std::string const& file, std::string const& name, int unread_axis);

}  // namespace shardops::io
