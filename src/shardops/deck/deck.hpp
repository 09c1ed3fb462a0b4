#pragma once

#include <string>
#include <vector>

#include "shardops/deck/keys.hpp"
#include "shardops/deck/schema.hpp"

namespace shardops::deck {

struct Step {
  std::string name;
  /// Its position among the operators' schemas.
  int op = 0;
  Keys keys;
};

/// A deck with its overrides applied, in which every key has been checked by itself.
struct Deck {
  std::string title;
  /// Always has `output`, as an absolute path.
  Keys run;
  std::vector<Step> steps;

  /// TOML that runs as it stands, from any folder.
  std::string resolved() const;
};

/// Throws InputError for a file that cannot be read, is too large or is not UTF-8.
std::string read_deck_text(std::string const& path);

/// `path` is where `text` came from. Throws InputError, which starts with FILE:LINE or with the override at fault.
Deck parse_deck(std::string const& text, std::string const& path, std::vector<std::string> const& overrides,
                std::vector<Schema> const& operators);

Schema const& run_schema();

/// The keys of every step, beside `op`.
Schema const& step_schema();

/// The tables that may stand for a tensor. Each is known by its first key.
std::vector<Schema> const& tensor_schemas();

}  // namespace shardops::deck
