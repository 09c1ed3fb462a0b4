#pragma once

#include <string>
#include <vector>

namespace shardops::io {

/// The values of the dimension scale on `axis` of a dataset, if its units or its name say latitude, and else none.
std::vector<double> latitudes_of(std::string const& file, std::string const& dataset, int axis);

}  // namespace shardops::io
