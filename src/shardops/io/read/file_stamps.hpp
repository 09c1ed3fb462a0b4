#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace shardops::io {

/// What the files of a tensor were when it was opened: their names, sizes, times and samples of their bytes.
class FileStamps {
 public:
  /// Adds the next part, whose dataset is named in `part`. `files` are all that hold its values or lead to them.
  void add_part(std::string const& part, std::set<std::string> const& files);

  /// Text that changes with the files, their order or `options`, but not with their folder. Throws InputError if a
  /// file is no longer the one that was added, or that the first call sampled.
  std::string fingerprint(std::string const& options) const;

 private:
  struct File {
    std::string path;
    std::string stamp;
    mutable std::optional<std::uint64_t> sample{};
  };

  std::string order() const;

  std::vector<File> files_;
  int parts_ = 0;
};

/// Text that changes whenever one of the files is written or replaced, even if that is then undone.
std::string change_times(std::vector<std::string> const& files);

}  // namespace shardops::io
