#include "shardops/io/read/file_stamps.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>

#include "shardops/core/error.hpp"
#include "shardops/core/index.hpp"
#include "shardops/io/hash.hpp"

namespace shardops::io {
namespace {

std::string without_folder(std::string const& file) { return std::filesystem::path(file).filename().string(); }

/// Leaves the folder out, so that a job can be moved together with its inputs.
std::string stamp_of(std::string const& file) {
  struct stat status {};
  stat(file.c_str(), &status);
  return fmt::format("{} {} {}.{:09};", without_folder(file), status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

/// A hash of blocks spread through the file, or of all of a small one. Archives and images often flatten the times.
std::uint64_t sample_of(std::string const& file) {
  constexpr Index blocks = 16;
  std::array<std::uint64_t, 512> block{};
  constexpr auto block_bytes = static_cast<Index>(sizeof block);
  std::ifstream stream(file, std::ios::binary | std::ios::ate);
  Index const size = stream.tellg();
  std::uint64_t hash = 0;
  for (Index at = 0; at < size; at += std::max(block_bytes, ceil_div(size, blocks))) {
    stream.seekg(at).read(reinterpret_cast<char*>(block.data()), std::min(block_bytes, size - at));
    for (std::uint64_t const word : block) hash = split_mix(hash, word);
  }
  return hash;
}

}  // namespace

void FileStamps::add_part(std::string const& part, std::set<std::string> const& files) {
  ++parts_;
  files_.push_back({part, stamp_of(part)});
  for (std::string const& file : files) {
    if (file != part) files_.push_back({file, stamp_of(file)});
  }
}

std::string FileStamps::fingerprint(std::string const& options) const {
  std::multiset<std::string> stamps;
  std::uint64_t samples = 0;
  for (File const& file : files_) {
    std::uint64_t const sample = sample_of(file.path);
    if (stamp_of(file.path) != file.stamp || file.sample.value_or(sample) != sample) {
      throw InputError(file.path + " has changed since the job began: run it again");
    }
    file.sample = sample;
    stamps.insert(file.stamp);
    samples += sample;
  }
  // One file, or one that leads to another, has no order. It keeps the text that release 0.1.0 gave it.
  bool const has_order = parts_ > 1 || files_.size() > 2 ||
                         (files_.size() == 2 && without_folder(files_[0].path) == without_folder(files_[1].path));
  return fmt::format("{}{} samples {:016x}{}", fmt::join(stamps, ""), options, samples, has_order ? order() : "");
}

/// Files that agree even in their samples may differ elsewhere, so those are numbered in the order of their paths.
std::string FileStamps::order() const {
  auto const mark = [](File const& file) { return fmt::format("{}{:x}", file.stamp, file.sample.value_or(0)); };
  auto const target = [](File const& file) {
    std::error_code ignored;
    return std::filesystem::canonical(file.path, ignored).string();
  };
  std::map<std::string, std::map<std::string, int>> numbers;
  for (File const& file : files_) numbers[mark(file)][target(file)] = 0;
  for (auto& alike : numbers) {
    int next = 0;
    for (auto& path : alike.second) path.second = next++;
  }
  std::string text = " order";
  for (File const& file : files_) text += fmt::format(" {}#{}", mark(file), numbers[mark(file)][target(file)]);
  return text;
}

std::string change_times(std::vector<std::string> const& files) {
  std::string text;
  for (std::string const& file : files) {
    struct stat status {};
    stat(file.c_str(), &status);
    text += fmt::format("{}.{} ", status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return text;
}

}  // namespace shardops::io
