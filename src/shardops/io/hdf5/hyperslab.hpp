#pragma once

#include <string>
#include <vector>

#include "shardops/io/hdf5/encoding.hpp"
#include "shardops/io/pieces.hpp"

namespace shardops::io {

/// A box of one dataset, and its place in a tensor that may be made of many: part files, or the sources of a virtual
/// dataset. The two boxes have the same sides, but for sides of 1.
struct Hyperslab {
  std::string file;
  std::string dataset;
  /// This and `chunk` lack the axes of an array element, which the boxes have.
  Shape shape;
  /// Empty unless the dataset is chunked.
  Shape chunk;
  /// Its chunks can only be read whole.
  bool is_filtered = false;
  Encoding encoding;
  Box in_dataset;
  Box in_tensor;
  /// It lies past the end of a NetCDF variable that is shorter than its dimension, and holds the fill.
  bool is_padding = false;
};

/// Fills what the windows, which are boxes of the tensor, have of these slabs. One file at a time is open.
void read_hyperslabs(std::vector<Hyperslab> const& slabs, std::vector<Window> const& windows);

}  // namespace shardops::io
