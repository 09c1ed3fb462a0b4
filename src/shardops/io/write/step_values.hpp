#pragma once

#include <string>
#include <vector>

#include "shardops/io/write/output.hpp"

namespace shardops::io {

// Both calls are collective. Each rank writes its own boxes of the tensors, and waits until they are on disk. They
// return false if `should_stop` said yes on any rank, and throw on every rank.

/// Into one file, whose group `step` already has the datasets.
bool write_shared_file(Group const& group, std::string const& path, std::string const& step,
                       std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop);

/// A batch's place among those that share a part file.
struct BatchSlot {
  Index number = 0;
  Index count = 1;
};

/// Into a file of this rank's own, with a dataset for each box. A rank that has no values makes none. The first slot
/// makes the file, in which the boxes of the later ones follow along the sample axis.
bool write_part_file(Group const& group, std::string const& path, std::string const& step,
                     std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop, BatchSlot slot = {});

}  // namespace shardops::io
