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

/// Into a new file of this rank's own, with a dataset for each box. A rank that has no values makes none.
bool write_part_file(Group const& group, std::string const& path, std::string const& step,
                     std::vector<OutputTensor> const& tensors, FunctionRef<bool()> should_stop);

}  // namespace shardops::io
