#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shardops::test {

/// A new folder, which goes with this object.
class Scratch {
 public:
  Scratch();
  Scratch(Scratch const&) = delete;
  Scratch& operator=(Scratch const&) = delete;
  ~Scratch();

  std::filesystem::path const& path() const { return path_; }
  std::string operator/(std::string const& name) const { return (path_ / name).string(); }

  /// Returns the file's path.
  std::string write(std::string const& name, std::string const& text) const;
  /// What the folder holds, sorted.
  std::vector<std::string> names() const;

 private:
  std::filesystem::path path_;
};

}  // namespace shardops::test
