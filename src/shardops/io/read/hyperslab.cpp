#include "shardops/io/read/hyperslab.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "shardops/core/error.hpp"
#include "shardops/core/files/refusals.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/io/formats/formats.hpp"
#include "shardops/io/read/decode.hpp"

namespace shardops::io {
namespace {

/// A transposed piece has at least so many neighbours in memory, so that it fills whole cache lines.
constexpr Index transposed_run = 32;
constexpr std::size_t most_open_streams = 32;

bool meet(Box const& a, Box const& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](Range x, Range y) { return !intersect(x, y).empty(); });
}

/// What a read wants of one slab, in the axes of its dataset as that is stored.
struct SlabShare {
  Lattice lattice;
  std::vector<Window> windows;
};

SlabShare share_of(Hyperslab const& slab, Lattice const& lattice, std::vector<Window> const& windows) {
  std::size_t const rank = slab.in_dataset.size();
  SlabShare share{{corner_of(slab.in_dataset), Shape(rank, 1)}, {}};
  std::vector<std::pair<std::size_t, std::size_t>> long_axes;
  for (std::size_t axis = 0, own = 0; axis < slab.in_tensor.size(); ++axis) {
    if (slab.in_tensor[axis].size() == 1) continue;
    while (slab.in_dataset[own].size() == 1) ++own;
    share.lattice.first[own] += lattice.first[axis] - slab.in_tensor[axis].begin;
    share.lattice.step[own] = lattice.step[axis];
    long_axes.emplace_back(axis, slab.is_transposed ? rank - 1 - own : own);
    ++own;
  }
  if (slab.is_transposed) {
    for (Shape* const each : {&share.lattice.first, &share.lattice.step}) std::reverse(each->begin(), each->end());
  }
  Box const held = lattice.inside(slab.in_tensor);
  for (Window const& window : windows) {
    if (!meet(window.box, held)) continue;
    Window const shared = window.part(intersect(window.box, held));
    Window own{Box(rank, {0, 1}), window.element, shared.first, Shape(rank, 0)};
    for (auto const& [in_tensor, in_dataset] : long_axes) {
      own.box[in_dataset] = shared.box[in_tensor];
      own.stride[in_dataset] = shared.stride[in_tensor];
    }
    share.windows.push_back(std::move(own));
  }
  return share;
}

struct PieceBuffers {
  std::vector<std::byte> around;
  std::vector<std::byte> stored;
  std::vector<std::byte> values;
};

std::byte* room_in(std::vector<std::byte>& scratch, Index bytes) {
  if (static_cast<Index>(scratch.size()) < bytes) scratch.resize(bytes);
  return scratch.data();
}

class PaddingReader final : public BoxReader {
 public:
  explicit PaddingReader(Hyperslab const& slab) : fill_(slab.encoding.packing.fill.value_or(0)) {}

  void read(Box const& box, std::byte* stored) override {
    std::fill_n(reinterpret_cast<long double*>(stored), volume(box), fill_);
  }

 private:
  long double fill_;
};

/// Cuts windows into pieces that suit the storage, and decodes each piece into its place.
class PieceReader {
 public:
  PieceReader(Hyperslab const& slab, Lattice const& lattice, BoxReader& reader, PieceBuffers& buffers)
      : slab_(slab), lattice_(lattice), reader_(reader), buffers_(buffers), bytes_(slab.encoding.bytes()) {}

  /// Cells follow the chunks, so that each chunk is expanded once.
  void read(Window const& window) {
    Shape const& element = slab_.encoding.element_shape;
    Shape atom(slab_.shape.size(), 1);
    Shape unit = slab_.chunk.empty() ? atom : slab_.chunk;
    for (Shape* const sides : {&atom, &unit}) sides->insert(sides->end(), element.begin(), element.end());
    Index const limit = std::max(piece_elements, volume(unit));
    if (int const axis = window.fastest_axis(); axis >= 0 && volume(unit) * transposed_run <= limit * unit[axis]) {
      unit[axis] = round_up(transposed_run, unit[axis]);
    }
    Box const all = stored_box(window.box);
    Shape const anchor = slab_.chunk.empty() ? corner_of(all) : Shape(unit.size(), 0);
    lattice_.for_each_cell(window.box, anchor, cell_of(extents(all), unit, piece_elements), [&](Box const& cell) {
      Box const around = stored_box(cell);
      lattice_.for_each_cell(cell, corner_of(around), cell_of(extents(around), atom, 8 * piece_elements),
                             [&](Box const& piece) {
                               lattice_.for_each_cluster(piece, slab_.shape.size(), short_gap_bytes / bytes_,
                                                         [&](Box const& cluster) { read_piece(window.part(cluster)); });
                             });
    });
  }

  /// One pass from front to back serves all the windows, in whatever order they come.
  void read_stream(std::vector<Window> const& windows) {
    Box hull = windows[0].box;
    for (Window const& window : windows) {
      std::transform(hull.begin(), hull.end(), window.box.begin(), hull.begin(), [](Range a, Range b) {
        return Range{std::min(a.begin, b.begin), std::max(a.end, b.end)};
      });
    }
    Shape const block = cell_of(slab_.shape, Shape(hull.size(), 1), stream_memory / bytes_);
    lattice_.for_each_cell(hull, Shape(hull.size(), 0), block, [&](Box const& cell) {
      for (Window const& window : windows) {
        if (meet(window.box, cell)) read_piece(window.part(intersect(window.box, cell)));
      }
    });
  }

 private:
  /// The box to read for some of the lattice. HDF5 reads only whole array elements.
  Box stored_box(Box const& box) const {
    Box around = lattice_.around(box);
    around.resize(slab_.shape.size());
    for (Index const side : slab_.encoding.element_shape) around.push_back({0, side});
    return around;
  }

  /// What lies between the wanted numbers is dropped before it is decoded, as it need not fit.
  void read_stored(Box const& box, std::byte* stored) {
    Box const held = stored_box(box);
    if (volume(held) == volume(box)) return reader_.read(held, stored);
    std::byte* around = room_in(buffers_.around, volume(held) * bytes_);
    reader_.read(held, around);
    Shape const corner = corner_of(lattice_.around(box));
    Shape const stride = strides(extents(held));
    for (std::size_t axis = 0; axis < held.size(); ++axis)
      around += (corner[axis] - held[axis].begin) * stride[axis] * bytes_;
    copy_numbers(extents(box), bytes_, around, lattice_.strides_in(held), stored, strides(extents(box)));
  }

  void read_piece(Window const& wanted) {
    Index const count = volume(wanted.box);
    Element const element = wanted.element;
    bool const in_place = wanted.is_row_major();
    std::byte* const values = in_place ? wanted.first : room_in(buffers_.values, count * size_of(element));
    std::byte* const stored = slab_.encoding.is_plain(element) ? values : room_in(buffers_.stored, count * bytes_);
    read_stored(wanted.box, stored);
    if (auto const misfit = decode(slab_.encoding, stored, count, element, values)) refuse(*misfit, wanted);
    if (!in_place) copy_values(Window::row_major(wanted.box, element, values), wanted);
    heartbeat();
  }

  [[noreturn]] void refuse(Misfit const& misfit, Window const& piece) const {
    Shape index = index_in(piece.box, misfit.position);
    for (std::size_t axis = 0; axis < index.size(); ++axis)
      index[axis] = lattice_.first[axis] + index[axis] * lattice_.step[axis];
    if (slab_.is_transposed) std::reverse(index.begin(), index.end());
    std::string const fault =
        piece.element == Element::int64
            ? "where a whole number that fits int64 is needed"
            : fmt::format("which overflows {}: scale the data, or set run.precision = \"float64\"",
                          name_of(piece.element));
    throw InputError(fmt::format("{} holds {} at {}, {}", address_of(slab_.file, slab_.dataset),
                                 static_cast<double>(misfit.value), to_string(index), fault));
  }

  Hyperslab const& slab_;
  Lattice const& lattice_;
  BoxReader& reader_;
  PieceBuffers& buffers_;
  Index bytes_;
};

}  // namespace

std::shared_ptr<BoxReader> SlabReader::open(Hyperslab const& slab, bool revisits) {
  if (slab.is_padding) return std::make_shared<PaddingReader>(slab);
  std::string const address = address_of(slab.file, slab.dataset);
  auto const kept =
      std::find_if(streams_.begin(), streams_.end(), [&](auto const& each) { return each.first == address; });
  if (kept == streams_.end()) return open_boxes(slab, revisits);
  auto reader = std::move(kept->second);
  streams_.erase(kept);
  return reader;
}

void SlabReader::read(std::vector<Hyperslab> const& slabs, Lattice const& lattice, std::vector<Window> const& windows) {
  bool const has_steps = std::any_of(lattice.step.begin(), lattice.step.end(), [](Index step) { return step > 1; });
  PieceBuffers buffers;
  // It closes only once the next is open, so HDF5 opens a file once for all the slabs in it.
  std::shared_ptr<BoxReader> reader;
  for (Hyperslab const& slab : slabs) {
    Box const held = lattice.inside(slab.in_tensor);
    if (std::none_of(windows.begin(), windows.end(), [&](Window const& each) { return meet(each.box, held); }))
      continue;
    SlabShare const share = share_of(slab, lattice, windows);
    reader = open(slab, has_steps || share.windows.size() > 1);
    PieceReader pieces(slab, share.lattice, *reader, buffers);
    if (slab.is_stream) {
      pieces.read_stream(share.windows);
    } else {
      for (Window const& window : share.windows) pieces.read(window);
    }
    if (reader->is_under_way()) streams_.emplace_back(address_of(slab.file, slab.dataset), reader);
    if (streams_.size() > most_open_streams) streams_.pop_front();
  }
}

void read_hyperslabs(std::vector<Hyperslab> const& slabs, std::vector<Window> const& windows) {
  if (!windows.empty()) SlabReader().read(slabs, Lattice::everywhere(windows[0].box.size()), windows);
}

}  // namespace shardops::io
