#pragma once

// Words and quantities as people type them.

#include <optional>
#include <string>
#include <vector>

namespace shardops::deck {

/// Lower case, with spaces and hyphens as underscores, and none around it.
std::string canonical(std::string const& word);

/// The candidate that the fewest edits reach, if `word` could be a slip or an abbreviation for it.
std::optional<std::string> nearest(std::string const& word, std::vector<std::string> const& candidates);

/// "one of A, B, C", and then "; the nearest is B" if one is close to `word`.
std::string choices_for(std::string const& word, std::vector<std::string> const& candidates);

/// Bytes, from "8GiB", "500 MB" or "4G". A bare letter is binary, as in Slurm.
std::optional<double> parse_size(std::string const& text);

/// Seconds, from "1h55m", "90 s" or "1:55:00".
std::optional<double> parse_duration(std::string const& text);

}  // namespace shardops::deck
