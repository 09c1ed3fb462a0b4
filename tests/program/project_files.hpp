#pragma once

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

namespace shardops::test {

inline std::filesystem::path source_folder() {
  char const* const folder = std::getenv("SHARDOPS_SOURCE");
  if (folder == nullptr) throw std::runtime_error("set SHARDOPS_SOURCE to the top of the checkout");
  return folder;
}

/// The files with that extension in `folder` and below, sorted. There must be some.
inline std::vector<std::filesystem::path> files_under(std::filesystem::path const& folder,
                                                      std::string const& extension) {
  std::vector<std::filesystem::path> files;
  for (auto const& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  if (files.empty()) throw std::runtime_error("no " + extension + " file is under " + folder.string());
  std::sort(files.begin(), files.end());
  return files;
}

/// Those at the top of inputs/, which run in a moment. The folders below it hold the production-sized ones.
inline std::vector<std::filesystem::path> small_decks() {
  auto decks = files_under(source_folder() / "inputs", ".toml");
  decks.erase(std::remove_if(decks.begin(), decks.end(),
                             [](auto const& deck) { return deck.parent_path().filename() != "inputs"; }),
              decks.end());
  return decks;
}

}  // namespace shardops::test
