#pragma once

// The system calls that make writing durable. Failures throw RunError with the system's reason.

#include <string>
#include <string_view>
#include <utility>

#include "shardops/core/index.hpp"

namespace shardops::io {

/// A file that is open for reading and writing.
class DiskFile {
 public:
  enum class Mode { existing, any, emptied };

  DiskFile(std::string path, Mode mode);
  DiskFile(DiskFile&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  DiskFile& operator=(DiskFile&&) = delete;
  ~DiskFile();

  Index size() const;
  std::string read(Range bytes) const;
  void write(Index offset, std::string_view bytes) const;
  void truncate(Index size) const;
  /// Makes the file `bytes` longer, with blocks set aside where the file system can, so that a full disk shows here
  /// and not inside HDF5 or MPI.
  void reserve(Index bytes) const;
  /// Waits until what this machine wrote to the file is on disk.
  void sync() const;

  /// False if another job has the lock. True if the file system has no locks. It lasts as long as this object.
  bool try_lock() const;
  /// Whether `path` names this very file.
  bool is_at(std::string const& path) const;
  /// A path to this very file, good in this process, that has nothing of its name.
  std::string alias() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  std::string path_;
  int descriptor_;
};

bool exists(std::string const& path);
/// Waits until the names in the folder of `path` are on disk.
void sync_folder_of(std::string const& path);
/// These two are atomic, and on disk when they return.
void rename_file(std::string const& from, std::string const& to);
void remove_file(std::string const& path);

}  // namespace shardops::io
