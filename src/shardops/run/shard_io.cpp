#include "shardops/run/shard_io.hpp"

#include <fmt/format.h>

#include "shardops/exec/copy.hpp"
#include "shardops/io/pieces.hpp"
#include "shardops/run/job.hpp"

namespace shardops::run {
namespace {

Buffer<char> stage_for(Shard const& shard) {
  return {"shardops::run::stage", memory_is_host ? 0 : lesser(shard.memory.size(), io::Output::piece_bytes),
          Where::pinned};
}

void require_every_row(io::Source const& source, Box const& box) {
  if (auto const index = source.first_missing(box)) {
    throw InputError(
        fmt::format("row {} is missing, as its file has a fill value, NaN or a value out of the valid range "
                    "there: give that row a value, or take it out of the data",
                    index->empty() ? 0 : index->back()));
  }
}

std::vector<Box> boxes_to_read(io::Source const& source, Port const& port, int rank) {
  std::vector<Box> boxes;
  for (Box const& box : port.layout(rank)) {
    if (volume(box) == 0) continue;
    boxes.push_back(with_axes(box, source.shape().size()));
    if (port.needs_every_row) require_every_row(source, boxes.back());
  }
  return boxes;
}

}  // namespace

Shard allocate_shard(Port const& port, int rank) {
  auto const boxes = port.layout(rank);
  return {port.element, boxes, Buffer<char>("shardops::run::" + port.name, volume(boxes) * size_of(port.element))};
}

void read_to_host(io::Source const& source, Port const& port, int rank, char* host) {
  source.read_boxes(boxes_to_read(source, port, rank), port.element, host);
}

void read_shard(io::Source const& source, Port const& port, int rank, Shard const& shard) {
  Region const region("shardops::run::read");
  if (memory_is_host) return read_to_host(source, port, rank, shard.memory.data());
  Buffer<char> const stage = stage_for(shard);
  char* next = shard.memory.data();
  for (Box const& box : boxes_to_read(source, port, rank)) {
    io::for_each_piece(box, stage.size() / size_of(port.element), [&](Box const& piece) {
      Index const bytes = volume(piece) * size_of(port.element);
      source.read(piece, port.element, stage.data());
      copy_to_device(Space(), next, stage.data(), bytes);
      next += bytes;
    });
  }
}

io::OutputTensor for_output(Port const& port, Shard const& shard) {
  auto const fetch = [shard, stage = stage_for(shard)](Index first, Index count) -> void const* {
    char const* const data = shard.memory.data() + first * size_of(shard.element);
    if (memory_is_host) return data;
    copy_to_host(Space(), stage.data(), data, count * size_of(shard.element));
    return stage.data();
  };
  return {port.name, port.shape, port.element, port.layout, fetch, port.annotations, port.sample_axis};
}

}  // namespace shardops::run
