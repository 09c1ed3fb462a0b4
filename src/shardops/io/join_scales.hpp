#pragma once

#include <vector>

#include "shardops/io/coordinates.hpp"

namespace shardops::io {

/// Adds the scales of one more part file to those of the parts before it. That of the joining `axis` grows, in the
/// first part's units, as each file may count time from its own start. One that the parts do not agree on is dropped.
void join_scales(std::vector<Scale>& joined, std::vector<Scale> const& part, int axis);

}  // namespace shardops::io
