#include "shardops/io/write/output_names.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <random>

#include "shardops/core/error.hpp"
#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/output.hpp"

namespace shardops::io {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;

std::string followed(std::string const& given) {
  std::error_code ignored;
  fs::path path = fs::absolute(given, ignored);
  for (int i = 0; i < most_links && fs::is_symlink(path, ignored); ++i) {
    path = path.parent_path() / fs::read_symlink(path, ignored);
  }
  return path.string();
}

std::string start_of_parts(std::string const& output) { return fs::path(output).filename().string() + ".part-"; }

bool would_replace(OutputNames const& names, std::string const& input) {
  std::error_code ignored;
  std::string const name = fs::path(followed(input)).filename().string();
  if (names.is_part(name) && fs::equivalent(input, names.beside(name), ignored)) return true;
  for (std::string const& own : {names.output, names.working, names.journal, names.scratch, names.lock}) {
    if (fs::equivalent(input, own, ignored)) return true;
  }
  return false;
}

}  // namespace

OutputNames::OutputNames(std::string const& path)
    : output(followed(path)),
      working(output + ".partial"),
      journal(output + ".journal"),
      scratch(output + ".scratch"),
      lock(output + ".lock") {}

std::string OutputNames::new_part_prefix() const {
  std::random_device device;
  return fmt::format("{}{:08x}{:04x}-", start_of_parts(output), device(), device() & 0xffffU);
}

bool OutputNames::is_part(std::string const& name) const {
  std::string const start = start_of_parts(output);
  return name.size() > start.size() && name.rfind(start, 0) == 0;
}

std::string OutputNames::beside(std::string const& name) const {
  return (fs::path(output).parent_path() / name).string();
}

std::string part_name(std::string const& prefix, int rank) { return fmt::format("{}{}.h5", prefix, rank); }

std::string recorded_deck(std::string const& path) {
  try {
    Handle const file = open_input(path);
    return has_attribute(file, "format_version") ? text_attribute(file, "deck") : std::string();
  } catch (std::runtime_error const&) {
    return {};
  }
}

void require_writable(std::string const& path, std::vector<std::string> const& inputs) {
  if (path.empty()) throw InputError("the output's name is empty");
  auto const refusal = [&](std::string const& fault) {
    return InputError(fmt::format("cannot write the output {}: {}", path, fault));
  };
  OutputNames const names(path);
  for (std::string const& input : inputs) {
    if (would_replace(names, input))
      throw refusal(fmt::format("it would replace the input {}; choose another name", input));
  }
  std::error_code ignored;
  std::string const folder = fs::path(names.output).parent_path().string();
  if (!fs::is_directory(folder, ignored)) throw refusal(fmt::format("there is no folder {}; create it first", folder));
  for (std::string const& own : {names.output, names.working}) {
    if (!fs::exists(own, ignored)) continue;
    if (!fs::is_regular_file(own, ignored)) throw refusal(own + " is a folder or a device; name a file");
    if (access(own.c_str(), W_OK) != 0) throw refusal(own + " is read-only; remove it, or choose another name");
  }
  // Permissions do not tell everything, so make a file, with a name as long as any that a job will need.
  std::string probe = names.beside(names.new_part_prefix() + "try-XXXXXX");
  int const descriptor = mkstemp(probe.data());
  if (descriptor < 0) {
    std::string const reason = std::strerror(errno);
    throw refusal(fmt::format("no file can be made in {} ({}); choose another place", folder, reason));
  }
  close(descriptor);
  unlink(probe.c_str());
}

}  // namespace shardops::io
