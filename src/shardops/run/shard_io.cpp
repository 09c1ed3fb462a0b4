#include "shardops/run/shard_io.hpp"

#include "shardops/exec/copy.hpp"
#include "shardops/run/job.hpp"
#include "shardops/run/pieces.hpp"

namespace shardops::run {
namespace {

Buffer<char> stage_for(Shard const& shard) {
  return {"shardops::run::stage", memory_is_host ? 0 : lesser(shard.memory.size(), io::Output::piece_bytes),
          Where::pinned};
}

}  // namespace

Shard allocate_shard(Port const& port, int rank) {
  auto const boxes = port.layout(rank);
  return {port.element, boxes, Buffer<char>("shardops::run::" + port.name, volume(boxes) * size_of(port.element))};
}

Shard read_shard(io::Source const& source, Port const& port, int rank) {
  Region const region("shardops::run::read");
  Shard shard = allocate_shard(port, rank);
  Buffer<char> const stage = stage_for(shard);
  Index const most = memory_is_host ? shard.size() : stage.size() / size_of(port.element);
  char* next = shard.memory.data();
  for (Box const& box : shard.boxes) {
    for_each_piece(box, most, [&](Box const& piece) {
      Index const bytes = volume(piece) * size_of(port.element);
      source.read(with_axes(piece, source.shape().size()), port.element, memory_is_host ? next : stage.data());
      if (!memory_is_host) copy_to_device(Space(), next, stage.data(), bytes);
      next += bytes;
    });
  }
  return shard;
}

io::OutputTensor for_output(Port const& port, Shard const& shard) {
  auto const fetch = [shard, stage = stage_for(shard)](Index first, Index count) -> void const* {
    char const* const data = shard.memory.data() + first * size_of(shard.element);
    if (memory_is_host) return data;
    copy_to_host(Space(), stage.data(), data, count * size_of(shard.element));
    return stage.data();
  };
  return {port.name, port.shape, port.element, port.layout, fetch};
}

}  // namespace shardops::run
