#pragma once

// TOML text, parsed within limits, as values that remember where they were set.

#include <toml++/toml.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace shardops::deck {

/// Throws InputError, which starts with "NAME:LINE", for bad syntax and for absurd nesting.
toml::table parse_toml(std::string const& text, std::string const& name);

/// A table whose one key, "value", holds `text` read as a TOML value, if it is one.
std::optional<toml::table> parse_toml_value(std::string const& text);

/// The deck file, or one override.
struct Author {
  std::string name;
  bool has_lines = false;
  /// Where its relative paths start.
  std::filesystem::path folder;

  std::string origin(toml::node const& node) const;
};

struct Setting {
  std::string key;
  toml::node const* node;
  Author const* author;
  /// An override's value as typed, which is what a key that takes a string gets.
  std::optional<std::string> typed;

  std::string origin() const { return author->origin(*node); }

  /// "ORIGIN: KEY = VALUE `complaint`"
  [[noreturn]] void refuse(std::string const& complaint) const;
};

/// In the order of the text.
std::vector<Setting> settings_of(toml::table const& table, Author const& author);

/// The last with that key, so that overrides win.
Setting const* find_setting(std::vector<Setting> const& settings, std::string const& key);

}  // namespace shardops::deck
