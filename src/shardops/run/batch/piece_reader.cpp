#include "shardops/run/batch/piece_reader.hpp"

#include <utility>

#include "shardops/exec/copy.hpp"
#include "shardops/run/shard_io.hpp"

namespace shardops::run {
namespace {

Box box_of_rows(StreamedInput const& input, Range rows) {
  Box box = whole(input.port.shape);
  box[input.row_axis] = rows;
  return box;
}

}  // namespace

Index StreamedInput::row_bytes() const { return volume(box_of_rows(*this, {0, 1})) * size_of(port.element); }

PieceReader::PieceReader(std::vector<StreamedInput> const& inputs, Index most_rows, bool watches) {
  for (StreamedInput const& input : inputs) {
    std::string const label = "shardops::run::piece_of_" + input.port.name;
    Buffer<char> const memory(label, most_rows * input.row_bytes());
    slots_.push_back({input, memory, memory_is_host ? memory : Buffer<char>(label, memory.size(), Where::pinned)});
  }
  if (!watches) return;
  start_on_each([](Slot& slot) { slot.watch.emplace(slot.input.source); });
  thread_.finish();
}

void PieceReader::start_on_each(std::function<void(Slot&)> work) {
  prefetched_.reset();
  thread_.start([this, work = std::move(work)] {
    for (Slot& slot : slots_) {
      try {
        work(slot);
      } catch (InputError const& error) {
        throw InputError(slot.input.port.name, slot.input.port.name + ": " + error.what());
      }
    }
  });
}

void PieceReader::prefetch(Range rows) {
  start_on_each([rows](Slot& slot) {
    Port piece = slot.input.port;
    piece.layout = [&](int /*rank*/) { return std::vector<Box>{box_of_rows(slot.input, rows)}; };
    read_to_host(*slot.input.source, piece, 0, slot.stage.data());
  });
  prefetched_ = rows;
}

Shards PieceReader::read(Range rows) {
  if (prefetched_ != rows) prefetch(rows);
  prefetched_.reset();
  thread_.finish();
  Shards shards;
  for (Slot const& slot : slots_) {
    if (!memory_is_host) {
      copy_to_device(Space(), slot.memory.data(), slot.stage.data(), rows.size() * slot.input.row_bytes());
    }
    shards.add(slot.input.port.name, {slot.input.port.element, {box_of_rows(slot.input, rows)}, slot.memory});
  }
  return shards;
}

void PieceReader::require_unchanged() {
  start_on_each([](Slot& slot) {
    if (slot.watch) slot.watch->require_unchanged();
  });
  thread_.finish();
}

}  // namespace shardops::run
