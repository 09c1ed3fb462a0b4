#pragma once

#include <string>

namespace shardops::io {

/// The files that belong to one output. All lie in its folder, and begin with its name.
struct OutputNames {
  /// Follows symbolic links, so that the file they lead to is the one replaced.
  explicit OutputNames(std::string const& path);

  std::string output;
  /// Holds the finished steps until it is renamed to `output`.
  std::string working;
  /// Undoes an unfinished change to `working`.
  std::string journal;
  /// Where `working` and `journal` are made, to be renamed when they are whole.
  std::string scratch;
  std::string lock;

  /// How the names of one step's part files begin. It has no folder, and no two calls give the same.
  std::string new_part_prefix() const;
  /// Whether a file's name, or a prefix, is that of this output's part files.
  bool is_part(std::string const& name) const;
  /// The path of a file in the output's folder.
  std::string beside(std::string const& name) const;
};

std::string part_name(std::string const& prefix, int rank);

/// The deck that an output records. Empty for any other file, and where there is none.
std::string recorded_deck(std::string const& path);

}  // namespace shardops::io
