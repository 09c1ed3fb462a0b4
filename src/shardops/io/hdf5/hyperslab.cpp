#include "shardops/io/hdf5/hyperslab.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "shardops/core/heartbeat.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/read/decode.hpp"

namespace shardops::io {
namespace {

/// Lets neighbouring boxes share the work of expanding a chunk.
constexpr Index shared_cache_bytes = Index{32} << 20;
constexpr std::size_t cache_slots = 10'007;
/// A transposed piece has at least so many neighbours in memory, so that it fills whole cache lines.
constexpr Index transposed_run = 32;

bool meet(Box const& a, Box const& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](Range x, Range y) { return !intersect(x, y).empty(); });
}

/// The slab's share of a window, in the dataset's own axes.
Window in_dataset(Hyperslab const& slab, Window const& window) {
  Window const shared = window.part(intersect(window.box, slab.in_tensor));
  Window result{slab.in_dataset, window.element, shared.first, Shape(slab.in_dataset.size(), 0)};
  std::size_t own = 0;
  for (std::size_t axis = 0; axis < shared.box.size(); ++axis) {
    if (slab.in_tensor[axis].size() == 1) continue;
    while (slab.in_dataset[own].size() == 1) ++own;
    Index const shift = slab.in_dataset[own].begin - slab.in_tensor[axis].begin;
    result.box[own] = {shared.box[axis].begin + shift, shared.box[axis].end + shift};
    result.stride[own++] = shared.stride[axis];
  }
  return result;
}

std::byte* room_in(std::vector<std::byte>& scratch, Index bytes) {
  if (static_cast<Index>(scratch.size()) < bytes) scratch.resize(bytes);
  return scratch.data();
}

[[noreturn]] void refuse(Misfit const& misfit, Hyperslab const& slab, Window const& piece) {
  Shape index = corner_of(piece.box);
  Index rest = misfit.position;
  for (auto axis = index.size(); axis-- > 0; rest /= piece.box[axis].size())
    index[axis] += rest % piece.box[axis].size();
  std::string const fault = piece.element == Element::int64
                                ? "where a whole number that fits int64 is needed"
                                : fmt::format("which overflows {}: scale the data, or set run.precision = \"float64\"",
                                              name_of(piece.element));
  throw InputError(fmt::format("{} holds {} at {}, {}", address_of(slab.file, slab.dataset),
                               static_cast<double>(misfit.value), to_string(index), fault));
}

class BlockReader {
 public:
  void read(Hyperslab const& slab, std::vector<Window> const& windows) {
    open(slab, windows.size() > 1);
    for (Window const& window : windows) {
      // Cells follow the chunks, so that each chunk is expanded once.
      Shape unit = slab.chunk.empty() ? Shape(slab.shape.size(), 1) : slab.chunk;
      Index const limit = std::max(piece_elements, volume(unit));
      if (int const axis = window.fastest_axis(); axis >= 0 && volume(unit) * transposed_run <= limit * unit[axis]) {
        unit[axis] = round_up(transposed_run, unit[axis]);
      }
      Shape const anchor = slab.chunk.empty() ? corner_of(window.box) : Shape(unit.size(), 0);
      for_each_cell(window.box, anchor, cell_of(extents(window.box), unit, piece_elements), [&](Box const& cell) {
        for_each_piece(cell, 8 * piece_elements, [&](Box const& piece) { read_piece(slab, window.part(piece)); });
      });
    }
  }

 private:
  void open(Hyperslab const& slab, bool shares_chunks) {
    dataset_ = {};
    if (slab.file != path_) file_ = open_input(slab.file);
    path_ = slab.file;
    stored_bytes_ = slab.encoding.bytes();
    Handle const access(H5Pcreate(H5P_DATASET_ACCESS));
    if (!slab.chunk.empty()) {
      Index const chunk_bytes = volume(slab.chunk) * stored_bytes_;
      Index const needed = slab.is_filtered ? chunk_bytes : std::min(chunk_bytes, shared_cache_bytes);
      Index const bytes = std::max(needed, shares_chunks ? shared_cache_bytes : 0);
      checked(H5Pset_chunk_cache(access, cache_slots, bytes, H5D_CHUNK_CACHE_W0_DEFAULT));
    }
    dataset_ = open_dataset(file_, slab.dataset, access);
    type_ = slab.encoding.memory_type(dataset_);
    if (shape_of_dataset(dataset_) != slab.shape || !slab.encoding.describes(dataset_)) {
      throw InputError(address_of(slab.file, slab.dataset) + " has changed since the job began: run it again");
    }
    Handle const creation(H5Dget_create_plist(dataset_));
    fill_value_.assign(H5Pget_layout(creation) == H5D_VIRTUAL ? stored_bytes_ : 0, std::byte{0});
    if (!fill_value_.empty()) H5Pget_fill_value(creation, type_, fill_value_.data());
  }

  void read_stored(Box const& box, std::byte* stored) const {
    // Where a virtual dataset's sources overlap, HDF5 forgets to fill the gaps.
    if (!fill_value_.empty()) checked(H5Dfill(fill_value_.data(), type_, stored, type_, make_space({volume(box)})));
    read_box(dataset_, box, type_, stored);
  }

  void read_piece(Hyperslab const& slab, Window const& piece) {
    Index const count = volume(piece.box);
    bool const in_place = piece.is_row_major();
    std::byte* const values = in_place ? piece.first : room_in(values_, count * size_of(piece.element));
    if (slab.encoding.is_plain(piece.element)) {
      read_stored(piece.box, values);
    } else {
      std::byte* const stored = room_in(stored_, count * stored_bytes_);
      read_stored(piece.box, stored);
      if (auto const misfit = decode(slab.encoding, stored, count, piece.element, values)) refuse(*misfit, slab, piece);
    }
    if (!in_place) copy_values(Window::row_major(piece.box, piece.element, values), piece);
    heartbeat();
  }

  std::string path_;
  Handle file_;
  Handle dataset_;
  Handle type_;
  Index stored_bytes_ = 0;
  /// Of a virtual dataset, and else empty.
  std::vector<std::byte> fill_value_;
  std::vector<std::byte> stored_;
  std::vector<std::byte> values_;
};

}  // namespace

void read_hyperslabs(std::vector<Hyperslab> const& slabs, std::vector<Window> const& windows) {
  BlockReader reader;
  for (Hyperslab const& slab : slabs) {
    std::vector<Window> shares;
    for (Window const& window : windows) {
      if (meet(window.box, slab.in_tensor)) shares.push_back(in_dataset(slab, window));
    }
    if (!shares.empty()) reading(address_of(slab.file, slab.dataset), [&] { reader.read(slab, shares); });
  }
}

}  // namespace shardops::io
