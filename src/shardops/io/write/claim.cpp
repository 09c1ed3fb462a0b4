#include "shardops/io/write/claim.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <sstream>
#include <thread>

#include "shardops/io/hdf5/input_file.hpp"
#include "shardops/io/write/batches.hpp"
#include "shardops/io/write/output_format.hpp"

namespace shardops::io {
namespace {

namespace fs = std::filesystem;

/// The ranks of a job that was just killed may take a moment to end.
constexpr int lock_attempts = 100;
constexpr std::chrono::milliseconds lock_pause{40};

DiskFile take_lock(OutputNames const& names) {
  for (int attempt = 0; attempt < lock_attempts; ++attempt) {
    DiskFile lock(names.lock, DiskFile::Mode::any);
    // The job that had the lock may have removed its file since we opened it.
    if (lock.try_lock() && lock.is_at(names.lock)) return lock;
    std::this_thread::sleep_for(lock_pause);
  }
  throw InputError(
      fmt::format("another job is writing {}: wait until it ends, or choose another output", names.output));
}

/// None if the file cannot be read.
std::optional<std::set<std::string>> parts_of(std::string const& path) {
  std::set<std::string> prefixes;
  if (!exists(path)) return prefixes;
  try {
    Handle const file = open_input(path);
    for (SavedStep const& step : steps_in(file)) prefixes.insert(step.part_prefix);
    for (std::string const& prefix : part_prefixes_of_batches(file)) prefixes.insert(prefix);
    return prefixes;
  } catch (std::runtime_error const&) {
    return std::nullopt;
  }
}

}  // namespace

Claim::Claim(OutputNames names) : names_(std::move(names)), lock_(take_lock(names_)) {
  std::istringstream list(lock_.read({0, lock_.size()}));
  for (std::string prefix; std::getline(list, prefix, '\0') && !list.eof();) {
    if (names_.is_part(prefix)) listed_.insert(prefix);
  }
}

Claim::~Claim() {
  unlink(names_.scratch.c_str());
  // A half-changed working file does not tell which parts it uses.
  if (exists(names_.journal) && !listed_.empty()) return;
  sweep();
  unlink(names_.lock.c_str());
}

void Claim::list_parts(std::string const& prefix) {
  if (!names_.is_part(prefix) || !listed_.insert(prefix).second) return;
  try {
    lock_.write(lock_.size(), prefix + '\0');
    lock_.sync();
  } catch (RunError const&) {
    // A full disk must not keep finished steps from being published. This job still sweeps by the list in memory.
  }
}

void Claim::list_parts_of(std::string const& path) {
  for (std::string const& prefix : parts_of(path).value_or(std::set<std::string>{})) list_parts(prefix);
}

void Claim::sweep() const {
  if (listed_.empty()) return;
  std::set<std::string> useless = listed_;
  for (std::string const& path : {names_.output, names_.working}) {
    auto const used = parts_of(path);
    if (!used) return;
    for (std::string const& prefix : *used) useless.erase(prefix);
  }
  std::error_code error;
  for (fs::directory_iterator entry(names_.beside(""), error), end; !error && entry != end; entry.increment(error)) {
    std::string const name = entry->path().filename().string();
    if (useless.count(name.substr(0, name.rfind('-') + 1)) > 0) unlink(entry->path().c_str());
  }
}

}  // namespace shardops::io
