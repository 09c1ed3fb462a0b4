#pragma once

// The keys that a table of a deck takes. One schema drives validation, `describe` and the key reference.

#include <optional>
#include <string>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops::deck {

enum class Type { flag, integer, real, text, folder, choice, integers, size, duration, tensor, tables };

struct Schema;

/// Required, unless `defaults_to` or `optional` says otherwise. Bounds hold for each item of a list.
struct Key {
  Key(std::string key_name, Type key_type, std::string key_meaning);

  /// `toml` is the value as a deck would give it.
  Key& defaults_to(std::string toml);
  /// `otherwise` says in words what leaving the key out does.
  Key& optional(std::string otherwise = "none");
  Key& at_least(double bound);
  Key& above(double bound);
  Key& at_most(double bound);
  Key& below(double bound);
  /// A list has exactly this many integers.
  Key& of_length(int count);
  /// A lone integer may stand for the list.
  Key& or_single();
  /// In canonical spelling: lower case, with underscores.
  Key& one_of(std::vector<std::string> names);
  /// Each of the tables picks one of these by its `type` key.
  Key& of_kinds(std::vector<Schema> schemas);

  struct Bound {
    double value;
    bool inclusive;
  };

  std::string name;
  Type type;
  std::string meaning;
  std::optional<std::string> fallback;
  std::optional<std::string> when_absent;
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  int length = 0;
  bool takes_single = false;
  std::vector<std::string> choices;
  std::vector<Schema> kinds;
};

struct Schema {
  std::string name;
  std::string meaning;
  std::vector<Key> keys;

  Key const* find(std::string const& key) const;
};

/// The type with its bounds or choices, in words: "1 or 3 integers >= 1".
std::string describe_type(Key const& key);

/// "required", the default value, or what leaving the key out does.
std::string describe_default(Key const& key);

}  // namespace shardops::deck
