#include <fmt/core.h>
#include <hdf5.h>

#include "shardops/io/compare.hpp"

namespace shardops::io {

std::string hdf5_version() { return fmt::format("{}.{}.{}", H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE); }

}  // namespace shardops::io
