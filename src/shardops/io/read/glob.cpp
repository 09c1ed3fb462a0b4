#include "shardops/io/read/glob.hpp"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>

#include "shardops/core/error.hpp"

namespace shardops::io {
namespace {

/// Sorts as text does, with each number padded to one width.
std::string natural_key(std::string const& name) {
  constexpr std::size_t width = 255;
  std::string key;
  for (std::size_t i = 0; i < name.size();) {
    std::size_t const digits = std::min(name.find_first_not_of("0123456789", i), name.size()) - i;
    if (digits > 0) key.append(width - std::min(width, digits), '0');
    key.append(name, i, std::max<std::size_t>(digits, 1));
    i += std::max<std::size_t>(digits, 1);
  }
  return key;
}

}  // namespace

std::vector<std::string> matches_of(std::string const& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::pair<std::string, std::string>> keyed;
  for (std::size_t i = 0; i < found.gl_pathc; ++i)
    keyed.emplace_back(natural_key(found.gl_pathv[i]), found.gl_pathv[i]);
  globfree(&found);
  if (keyed.empty()) throw InputError(fmt::format("no file matches {}", pattern));
  std::sort(keyed.begin(), keyed.end());
  std::vector<std::string> files(keyed.size());
  std::transform(keyed.begin(), keyed.end(), files.begin(), [](auto const& pair) { return pair.second; });
  return files;
}

}  // namespace shardops::io
