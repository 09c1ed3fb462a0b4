#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "shardops/run/batch/file_thread.hpp"
#include "shardops/run/steps/step_runner.hpp"

namespace shardops::run {

/// An input that its plan reads by itself, some rows at a time. The step's port for it has no boxes.
struct StreamedInput {
  Port port;
  std::shared_ptr<io::Source const> source;
  int row_axis = 0;

  Index row_bytes() const;
};

/// Reads the same rows of some inputs, again and again into one set of shards. Nothing here communicates, and an
/// InputError names its input.
class PieceReader {
 public:
  /// One rank `watches` the files for all.
  PieceReader(std::vector<StreamedInput> const& inputs, Index most_rows, bool watches);

  /// Starts to read, and so to overwrite the shards that `read` gave last.
  void prefetch(Range rows);
  /// Valid until the next call.
  Shards read(Range rows);

  /// Throws if a file has changed since this object was made.
  void require_unchanged();

 private:
  struct Slot {
    StreamedInput input;
    Buffer<char> memory;
    /// Where the thread puts the rows: `memory` itself, but for a GPU.
    Buffer<char> stage;
    std::optional<SourceWatch> watch{};
  };

  void start_on_each(std::function<void(Slot&)> work);

  std::vector<Slot> slots_;
  std::optional<Range> prefetched_;
  /// Last, so that the thread ends before the rest goes.
  FileThread thread_;
};

}  // namespace shardops::run
