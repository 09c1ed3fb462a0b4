#pragma once

#include <string>

namespace shardops::run {

/// "512 B", "1.50 GiB"
std::string format_bytes(double bytes);

/// "3.20 ms", "12.5 s", "1 h 55 min"
std::string format_seconds(double seconds);

/// "1 rank", "3 ranks"
std::string counted(long count, std::string const& noun);

}  // namespace shardops::run
