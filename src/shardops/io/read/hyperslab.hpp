#pragma once

// What the reader of a format gives: a description of a dataset, and the stored numbers of its boxes.

#include <deque>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "shardops/io/pieces.hpp"
#include "shardops/io/read/encoding.hpp"

namespace shardops::io {

enum class Format { hdf5, classic_netcdf, npy, npz, safetensors };

/// A box of one dataset, and its place in a tensor that may be made of many: part files, stacked datasets, or the
/// sources of a virtual dataset. The two boxes have the same sides, but for sides of 1.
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
  Format format = Format::hdf5;
  /// Where the numbers begin in a .npy or safetensors file, or in a member of an archive.
  Index offset = 0;
  /// Fortran order: `shape` has the axes as they are stored, which is the reverse of the two boxes.
  bool is_transposed = false;
  /// It is compressed as a whole, so a reader that goes back more than `stream_memory` bytes must start again.
  bool is_stream = false;
};

constexpr Index stream_memory = Index{1} << 18;

/// It is quicker to read through a gap of so many bytes than to skip it.
constexpr Index short_gap_bytes = 4096;

/// What is known of a dataset without reading its values. It holds no file open.
struct Dataset {
  Shape shape;
  /// Together they have each element once.
  std::vector<Hyperslab> slabs;
  /// All that hold its values or lead to them.
  std::set<std::string> files;
  bool has_scales = false;
};

/// An open dataset.
class BoxReader {
 public:
  virtual ~BoxReader() = default;

  /// Fills `stored` with the numbers of a box, row-major and not yet decoded.
  virtual void read(Box const& box, std::byte* stored) = 0;
  /// Whether it is part of the way through a stream, so that closing it would lose work.
  virtual bool is_under_way() const { return false; }
};

/// Between reads it holds no file open but a few streams, so that each batch of samples goes on where the last ended.
class SlabReader {
 public:
  /// Fills what the windows, which are boxes of a lattice on the tensor, have of these slabs.
  void read(std::vector<Hyperslab> const& slabs, Lattice const& lattice, std::vector<Window> const& windows);

 private:
  std::shared_ptr<BoxReader> open(Hyperslab const& slab, bool revisits);

  /// By address, the last used last.
  std::deque<std::pair<std::string, std::shared_ptr<BoxReader>>> streams_;
};

/// One read, of windows that are boxes of the tensor itself.
void read_hyperslabs(std::vector<Hyperslab> const& slabs, std::vector<Window> const& windows);

}  // namespace shardops::io
