#pragma once

#include <string>
#include <vector>

#include "shardops/core/function_ref.hpp"
#include "shardops/io/hdf5/hdf5.hpp"
#include "shardops/io/write/disk.hpp"

namespace shardops::io {

/// Bytes, and their place in a file.
struct Patch {
  Index offset;
  std::string bytes;

  Range range() const { return {offset, offset + static_cast<Index>(bytes.size())}; }
};

/// What HDF5 would write, in order, and how long the file would then be.
struct Writes {
  std::vector<Patch> patches;
  Index size = 0;
};

/// Lets HDF5 make a change to a file, through a file driver that keeps all writes in memory. New datasets get their
/// room past the file's present end.
Writes dry_run(DiskFile const& file, FunctionRef<void(hid_t file)> change);

}  // namespace shardops::io
