#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "shardops/core/files/config.hpp"
#include "shardops/core/files/safetensors.hpp"

namespace shardops {

/// A trained model as its makers publish it: a folder with config.json and safetensors, in one file or in several with
/// an index. Opening it reads headers alone. All faults throw InputError.
class Checkpoint {
 public:
  explicit Checkpoint(std::string const& folder);

  Config config() const { return config_; }
  /// All that it is read from.
  std::vector<std::string> const& files() const { return files_; }
  std::vector<std::string> names() const;
  bool has(std::string const& name) const { return tensors_.count(name) > 0; }

  /// Throws unless it has this tensor, of a float type and, apart from sides of 1, of this shape.
  void require(std::string const& name, Shape const& shape) const;
  /// Of a tensor that has passed `require`. It throws for a value that is not finite.
  std::vector<float> read(std::string const& name) const;

 private:
  struct Tensor {
    SafetensorsEntry entry;
    std::string file;
    std::filesystem::file_time_type written;
  };

  void add_tensors_of(std::string const& file);

  std::string folder_;
  std::vector<std::string> files_;
  Config config_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace shardops
