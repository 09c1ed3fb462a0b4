#pragma once

// What the readers of all formats say of a bad file. Each refusal throws InputError, with the cause and the cure.

#include <string>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops {

/// "FILE:/DATASET", or the file alone if the dataset has no name.
std::string address_of(std::string const& file, std::string const& dataset);

/// Text from a file, cut to a length and a line that a message can take.
std::string printable(std::string const& text);

/// "it has /a, /b"
std::string listing_of(std::vector<std::string> names);

void require_regular_file(std::string const& path);

/// The file has `names`, and not `name`.
[[noreturn]] void refuse_absent(std::string const& file, std::string const& name,
                                std::vector<std::string> const& names);
[[noreturn]] void refuse_bare_dimension(std::string const& address);
[[noreturn]] void refuse_truncated(std::string const& address, Index bytes, Index needed);
[[noreturn]] void refuse_damaged(std::string const& address, std::string const& reason);
[[noreturn]] void refuse_changed(std::string const& address);
[[noreturn]] void refuse_pickle(std::string const& address);

}  // namespace shardops
