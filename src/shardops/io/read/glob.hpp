#pragma once

#include <string>
#include <vector>

namespace shardops::io {

/// In natural order: _2 comes before _10. Throws InputError if there are none.
std::vector<std::string> matches_of(std::string const& pattern);

}  // namespace shardops::io
