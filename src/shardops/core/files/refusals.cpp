#include "shardops/core/files/refusals.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "shardops/core/error.hpp"

namespace shardops {

std::string address_of(std::string const& file, std::string const& dataset) {
  if (dataset.empty()) return file;
  return file + (dataset[0] == '/' ? ":" : ":/") + dataset;
}

std::string printable(std::string const& text) {
  constexpr std::size_t longest = 200;
  std::string result = text.size() > longest ? text.substr(0, longest) + "..." : text;
  std::replace_if(
      result.begin(), result.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; }, '?');
  return result;
}

std::string listing_of(std::vector<std::string> names) {
  constexpr std::size_t most_listed = 30;
  if (names.empty()) return "it has no datasets";
  std::size_t const more = names.size() - std::min(names.size(), most_listed);
  names.resize(names.size() - more);
  std::transform(names.begin(), names.end(), names.begin(), printable);
  return fmt::format("it has {}{}", fmt::join(names, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

void require_regular_file(std::string const& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || access(path.c_str(), R_OK) != 0) {
    throw InputError(fmt::format("cannot open {}: {}", path, std::strerror(errno)));
  }
  if (!S_ISREG(status.st_mode)) {
    throw InputError(fmt::format("{} is {}, not a file", path, S_ISDIR(status.st_mode) ? "a folder" : "a stream"));
  }
}

void refuse_absent(std::string const& file, std::string const& name, std::vector<std::string> const& names) {
  throw InputError(
      fmt::format("{} {}; {}", file,
                  name.empty() ? "needs the name of a dataset, as in \"FILE:/DATASET\"" : "has no dataset " + name,
                  listing_of(names)));
}

void refuse_bare_dimension(std::string const& address) {
  throw InputError(address + " is a NetCDF dimension that has no variable, and so no values: name a variable");
}

void refuse_truncated(std::string const& address, Index bytes, Index needed) {
  throw InputError(
      fmt::format("{} is truncated, with {} bytes of at least {}: a copy or a write did not end, so redo it", address,
                  bytes, needed));
}

void refuse_damaged(std::string const& address, std::string const& reason) {
  throw InputError(fmt::format("cannot read {} ({}): it may be damaged, so copy or save it again", address, reason));
}

void refuse_changed(std::string const& address) {
  throw InputError(address + " has changed since the job began: run it again");
}

void refuse_pickle(std::string const& address) {
  throw InputError(address +
                   " is a pickle, which can hold a program and is never run: save its tensors with "
                   "safetensors.torch.save_file, or as arrays of numbers with numpy.save");
}

}  // namespace shardops
