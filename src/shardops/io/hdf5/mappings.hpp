#pragma once

// The mappings that a virtual dataset is made of.

#include <optional>
#include <string>
#include <vector>

#include "shardops/io/hdf5/hdf5.hpp"

namespace shardops::io {

struct Mapping {
  /// Where HDF5 finds the source.
  std::string file;
  std::string dataset;
  /// The elements that are mapped, if they are one box.
  std::optional<Box> in_virtual;
  Index elements = 0;
  /// The bounds of the source's elements. None if they are the whole source, or have no end.
  std::optional<Box> source_bounds;
};

/// Throws InputError if a source file is missing, where HDF5 would read fill values without a word.
std::vector<Mapping> mappings_of(hid_t dataset, std::string const& address);

/// Whether the boxes have every element of `shape` exactly once.
bool tile_exactly(std::vector<Box> const& boxes, Shape const& shape);

}  // namespace shardops::io
