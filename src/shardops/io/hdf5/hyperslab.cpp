#include "shardops/io/hdf5/hyperslab.hpp"

#include <fmt/format.h>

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
  std::string const fault = piece.element == Element::int64
                                ? "where a whole number that fits int64 is needed"
                                : fmt::format("which overflows {}: scale the data, or set run.precision = \"float64\"",
                                              name_of(piece.element));
  throw InputError(fmt::format("{} holds {} at {}, {}", address_of(slab.file, slab.dataset),
                               static_cast<double>(misfit.value), to_string(index_in(piece.box, misfit.position)),
                               fault));
}

class BlockReader {
 public:
  void read(Hyperslab const& slab, std::vector<Window> const& windows) {
    stored_bytes_ = slab.encoding.bytes();
    if (!slab.is_padding) open(slab, windows.size() > 1);
    Shape const& element = slab.encoding.element_shape;
    for (Window const& window : windows) {
      // Cells follow the chunks, so that each chunk is expanded once. HDF5 reads only whole array elements.
      Shape unit = slab.chunk.empty() ? Shape(slab.shape.size(), 1) : slab.chunk;
      Box box(window.box.begin(), window.box.begin() + static_cast<std::ptrdiff_t>(unit.size()));
      for (Index const side : element) {
        unit.push_back(side);
        box.push_back({0, side});
      }
      Index const limit = std::max(piece_elements, volume(unit));
      if (int const axis = window.fastest_axis(); axis >= 0 && volume(unit) * transposed_run <= limit * unit[axis]) {
        unit[axis] = round_up(transposed_run, unit[axis]);
      }
      Shape const anchor = slab.chunk.empty() ? corner_of(box) : Shape(unit.size(), 0);
      for_each_cell(box, anchor, cell_of(extents(box), unit, piece_elements), [&](Box const& cell) {
        for_each_piece(cell, std::max(8 * piece_elements, volume(element)),
                       [&](Box const& piece) { read_piece(slab, piece, window.part(intersect(piece, window.box))); });
      });
    }
  }

 private:
  void open(Hyperslab const& slab, bool shares_chunks) {
    dataset_ = {};
    if (slab.file != path_) file_ = open_input(slab.file);
    path_ = slab.file;
    Handle const access(H5Pcreate(H5P_DATASET_ACCESS));
    if (!slab.chunk.empty()) {
      Index const chunk_bytes = volume(slab.chunk) * volume(slab.encoding.element_shape) * stored_bytes_;
      Index const needed = slab.is_filtered ? chunk_bytes : std::min(chunk_bytes, shared_cache_bytes);
      Index const bytes = std::max(needed, shares_chunks ? shared_cache_bytes : 0);
      checked(H5Pset_chunk_cache(access, cache_slots, bytes, H5D_CHUNK_CACHE_W0_DEFAULT));
    }
    dataset_ = open_dataset(file_, slab.dataset, access);
    type_ = slab.encoding.memory_type(dataset_);
    if (shape_of_dataset(dataset_) != slab.shape || !slab.encoding.describes(dataset_)) {
      throw InputError(address_of(slab.file, slab.dataset) + " has changed since the job began: run it again");
    }
    find_gaps();
  }

  /// HDF5 leaves memory as it was for storage that was never written and has no fill, and for the gaps of a virtual
  /// dataset whose sources overlap.
  void find_gaps() {
    Handle const creation(H5Dget_create_plist(dataset_));
    H5D_layout_t const layout = H5Pget_layout(creation);
    H5D_fill_time_t time{};
    H5D_fill_value_t value{};
    checked(H5Pget_fill_time(creation, &time));
    checked(H5Pfill_value_defined(creation, &value));
    bool const has_fill = time != H5D_FILL_TIME_NEVER && value != H5D_FILL_VALUE_UNDEFINED;
    // With neither storage nor a fill value, HDF5 refuses to read. Asking for the size visits every chunk.
    bool const must_ask = value == H5D_FILL_VALUE_UNDEFINED || (!has_fill && layout != H5D_CHUNKED);
    is_unwritten_ = must_ask && layout != H5D_VIRTUAL && H5Dget_storage_size(dataset_) == 0;
    has_gaps_ = is_unwritten_ || (!has_fill && layout == H5D_CHUNKED);
    fill_value_.assign(layout == H5D_VIRTUAL ? H5Tget_size(type_) : 0, std::byte{0});
    if (!fill_value_.empty()) H5Pget_fill_value(creation, type_, fill_value_.data());
  }

  void read_stored(Hyperslab const& slab, Box box, std::byte* stored) const {
    if (slab.is_padding) {
      std::fill_n(reinterpret_cast<long double*>(stored), volume(box), slab.encoding.packing.fill.value_or(0));
      return;
    }
    if (has_gaps_) std::fill_n(stored, volume(box) * stored_bytes_, std::byte{0});
    box.resize(slab.shape.size());
    if (!fill_value_.empty()) checked(H5Dfill(fill_value_.data(), type_, stored, type_, make_space({volume(box)})));
    if (!is_unwritten_) read_box(dataset_, box, type_, stored);
  }

  /// `box` is that of `wanted`, widened to whole elements.
  void read_piece(Hyperslab const& slab, Box const& box, Window const& wanted) {
    Index const count = volume(box);
    Element const element = wanted.element;
    bool const in_place = box == wanted.box && wanted.is_row_major();
    std::byte* const values = in_place ? wanted.first : room_in(values_, count * size_of(element));
    std::byte* const stored = slab.encoding.is_plain(element) ? values : room_in(stored_, count * stored_bytes_);
    read_stored(slab, box, stored);
    Window const piece = Window::row_major(box, element, values);
    if (auto const misfit = decode(slab.encoding, stored, count, element, values)) refuse(*misfit, slab, piece);
    if (!in_place) copy_values(piece, wanted);
    heartbeat();
  }

  std::string path_;
  Handle file_;
  Handle dataset_;
  Handle type_;
  Index stored_bytes_ = 0;
  bool has_gaps_ = false;
  bool is_unwritten_ = false;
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
