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
  /// The file of run.for_each that this deck was made for, if any. `run` then has no for_each.
  std::string file;

  /// TOML that runs as it stands, from any folder.
  std::string resolved() const;
};

/// Throws InputError for a file that cannot be read, is too large or is not UTF-8.
std::string read_deck_text(std::string const& path);

/// `path` is where `text` came from. Throws InputError, which starts with FILE:LINE or with the override at fault.
/// `file` is one of those of run.for_each.
Deck parse_deck(std::string const& text, std::string const& path, std::vector<std::string> const& overrides,
                std::vector<Schema> const& operators, std::string const& file = "");

/// The [run] table alone. If it has `for_each`, that is an absolute pattern, and `output` is as it was written.
Keys parse_run(std::string const& text, std::string const& path, std::vector<std::string> const& overrides);

/// The absolute path of the output for one of the files of for_each.
std::string output_for(Keys const& run, std::string const& file);

Schema const& run_schema();

/// The keys of every step, beside `op`.
Schema const& step_schema();

/// The tables that may stand for a tensor. Each is known by its first key.
std::vector<Schema> const& tensor_schemas();

}  // namespace shardops::deck
