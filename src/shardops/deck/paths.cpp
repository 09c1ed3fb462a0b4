#include "shardops/deck/paths.hpp"

#include <string_view>

namespace shardops::deck {
namespace {

std::string escaped_for_glob(std::string const& path) {
  std::string pattern;
  for (char const c : path) {
    if (std::string_view("*?[]\\").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

}  // namespace

std::string glob_pattern(std::string const& pattern, Setting const& setting) {
  return (std::filesystem::path(escaped_for_glob(setting.author->folder.string())) / pattern).string();
}

std::string with_file(std::string const& text, std::string const& file, bool is_glob) {
  constexpr std::size_t length = std::string_view("{file}").size();
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    bool const is_stem = text.compare(at, length, "{stem}") == 0;
    if (!is_stem && text.compare(at, length, "{file}") != 0) {
      result += text[at++];
      continue;
    }
    std::string const value = is_stem ? std::filesystem::path(file).stem().string() : file;
    result += is_glob ? escaped_for_glob(value) : value;
    at += length;
  }
  return result;
}

bool fill_in_file(toml::node& value, std::string const& key, std::string const& file) {
  bool found = false;
  if (auto* const table = value.as_table()) {
    for (auto&& [name, item] : *table) found = fill_in_file(item, std::string(name.str()), file) || found;
  } else if (auto* const list = value.as_array()) {
    for (toml::node& item : *list) found = fill_in_file(item, "", file) || found;
  } else if (auto* const text = value.as_string(); text != nullptr && key != "name") {
    std::string filled = with_file(text->get(), file, key == "files");
    found = filled != text->get();
    text->get() = std::move(filled);
  }
  return found;
}

}  // namespace shardops::deck
