#pragma once

// Patterns of file names, and the placeholders of run.for_each.

#include <string>

#include "shardops/deck/document.hpp"

namespace shardops::deck {

/// Absolute. The folder at which it starts is escaped.
std::string glob_pattern(std::string const& pattern, Setting const& setting);

/// With the file's path for {file}, and its name less the last suffix for {stem}.
std::string with_file(std::string const& text, std::string const& file, bool is_glob = false);

/// The same for all strings in the value of `key`, names aside. Returns whether there was a placeholder.
bool fill_in_file(toml::node& value, std::string const& key, std::string const& file);

}  // namespace shardops::deck
