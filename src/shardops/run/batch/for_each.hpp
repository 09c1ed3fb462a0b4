#pragma once

#include <optional>
#include <string>
#include <vector>

namespace shardops::run {

/// The files of run.for_each that are this job's share, in natural order, or none if the deck has no for_each. Throws
/// InputError for what is the deck's fault and not one file's. It reads no tensor, and does not communicate.
std::optional<std::vector<std::string>> files_for_each(std::string const& deck_text, std::string const& deck_path,
                                                       std::vector<std::string> const& overrides);

}  // namespace shardops::run
