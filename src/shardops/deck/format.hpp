#pragma once

// Checked values, back as TOML.

#include <string>

#include "shardops/deck/keys.hpp"

namespace shardops::deck {

/// A TOML string.
std::string in_quotes(std::string const& text);

/// Short enough for a message, and on one line.
std::string abridged(std::string const& text);

/// On one line. Paths are absolute.
std::string to_toml(Keys::Value const& value);

/// The table under `header`, such as "[[step]]", with its nested tables. Defaults that it left out become comments.
std::string to_toml(std::string const& header, Keys const& keys);

}  // namespace shardops::deck
