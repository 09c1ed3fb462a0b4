#include "shardops/io/write/step_values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "shardops/core/error.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/io/write/disk.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::io {
namespace {

/// Each run of neighbours in the file is one system call, which takes about as long as writing this many bytes.
constexpr Index bytes_per_call = 2048;
/// Waiting for the disk this often keeps the last wait, which no signal ends, short.
constexpr int rounds_per_sync = 4;

/// What one call of H5Dwrite writes.
struct Piece {
  OutputTensor const* tensor;
  std::string dataset;
  Box box;
  /// Among this rank's elements of the tensor.
  Index first;
  /// The time that it takes, in bytes.
  Index cost;
};

/// A box of this rank, and its place in a dataset of `shape`.
struct Share {
  OutputTensor const* tensor;
  std::string dataset;
  Shape shape;
  Box box;
  Index first;
};

std::vector<Share> shares_of(std::vector<OutputTensor> const& tensors, std::string const& step, int rank,
                             bool dataset_per_box) {
  std::vector<Share> shares;
  for (OutputTensor const& tensor : tensors) {
    auto const boxes = tensor.layout(rank);
    Index first = 0;
    for (std::size_t i = 0; i < boxes.size(); first += volume(boxes[i++])) {
      if (volume(boxes[i]) == 0) continue;
      Shape const own = extents(boxes[i]);
      std::string const dataset = step + "/" + (dataset_per_box ? box_name(tensor.name, i) : tensor.name);
      shares.push_back(dataset_per_box ? Share{&tensor, dataset, own, whole(own), first}
                                       : Share{&tensor, dataset, tensor.shape, boxes[i], first});
    }
  }
  return shares;
}

void place_in_slot(Share& share, BatchSlot slot) {
  int const axis = share.tensor->sample_axis;
  if (axis < 0) return;
  Index const side = share.shape[axis];
  share.box[axis] = {slot.number * side, (slot.number + 1) * side};
  share.shape[axis] = slot.count * side;
}

/// It has room on disk for the shares alone. That of later slots stays a hole, as a stop may leave it unused.
void create_part_file(std::string const& path, std::string const& step, std::vector<Share> const& shares) {
  Index bytes = 0;
  for (Share const& share : shares) bytes += volume(share.box) * size_of(share.tensor->element);
  create_file(path);
  edit_file(path, bytes, [&](hid_t part) {
    create_group(part, step);
    for (Share const& share : shares)
      create_dataset(part, share.dataset, make_type(share.tensor->element), share.shape);
  });
}

std::vector<Piece> pieces_of(std::vector<Share> const& shares) {
  std::vector<Piece> pieces;
  for (Share const& share : shares) {
    Index const cost = size_of(share.tensor->element) + bytes_per_call / run_length(share.box, share.shape);
    Index first = share.first;
    for_each_piece(share.box, Output::piece_bytes / cost, [&](Box const& box) {
      pieces.push_back({share.tensor, share.dataset, box, first, volume(box) * cost});
      first += volume(box);
    });
  }
  return pieces;
}

void write_piece(hid_t file, Piece const& piece) {
  Handle dataset(H5Dopen2(file, piece.dataset.c_str(), H5P_DEFAULT));
  write_box(dataset, piece.box, make_type(piece.tensor->element), piece.tensor->fetch(piece.first, volume(piece.box)));
  dataset.close();
}

/// Between rounds the ranks agree on errors and on stopping. `file` and `disk` are needed only where there are pieces.
bool write_in_rounds(Group const& group, hid_t file, std::optional<DiskFile> const& disk,
                     std::vector<Piece> const& pieces, FunctionRef<bool()> should_stop) {
  auto next = pieces.begin();
  for (int round = 1;; ++round) {
    group.agree([&] {
      if (next == pieces.end()) return;
      for (Index cost = 0; next != pieces.end() && cost < Output::piece_bytes / 2; ++next) {
        write_piece(file, *next);
        cost += next->cost;
      }
      if (disk && (next == pieces.end() || round % rounds_per_sync == 0)) disk->sync();
    });
    if (group.max(Index{next != pieces.end()}) == 0) return true;
    if (group.max(Index{should_stop()}) > 0) return false;
  }
}

}  // namespace

bool write_shared_file(Group const& group, std::string const& path, std::string const& step,
                       std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop) {
  std::vector<Piece> pieces;
  std::optional<DiskFile> disk;
  std::string name;
  group.agree([&] {
    if (!exists(path))
      throw RunError(fmt::format("rank {} cannot see it: choose a folder that all nodes share", group.rank()));
    disk.emplace(path, DiskFile::Mode::existing);
    // ROMIO takes whatever comes before a colon for the name of a file system.
    name = path.find(':') == std::string::npos ? path : disk->alias();
    pieces = pieces_of(shares_of(tensors, step, group.rank(), false));
  });
  if (group.max(static_cast<Index>(pieces.size())) == 0) return true;
  Handle file;
  try {
    // The writes are independent: collective ones have hung and corrupted files in Open MPI 4.1.
    group.agree([&] { file = open_for_values(name, group.size() > 1 ? group.mpi() : MPI_COMM_NULL); });
    bool const finished = write_in_rounds(group, file, disk, pieces, should_stop);
    group.agree([&] { file.close(); });
    return finished;
  } catch (...) {
    // Closing is collective, and hangs if it fails on some of the ranks.
    if (group.size() > 1) file.release();
    throw;
  }
}

bool write_part_file(Group const& group, std::string const& path, std::string const& step,
                     std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop, BatchSlot slot) {
  std::vector<Piece> pieces;
  std::optional<DiskFile> disk;
  Handle file;
  group.agree([&] {
    auto shares = shares_of(tensors, step, group.rank(), true);
    if (shares.empty()) return;
    for (Share& share : shares) place_in_slot(share, slot);
    pieces = pieces_of(shares);
    if (slot.number == 0) create_part_file(path, step, shares);
    disk.emplace(path, DiskFile::Mode::existing);
    file = open_for_values(path);
  });
  bool const finished = write_in_rounds(group, file, disk, pieces, should_stop);
  group.agree([&] {
    if (!disk) return;
    file.close();
    if (slot.number > 0) return;
    disk->sync();
    sync_folder_of(path);
  });
  return finished;
}

}  // namespace shardops::io
