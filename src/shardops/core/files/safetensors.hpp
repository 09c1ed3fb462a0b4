#pragma once

// safetensors: a length, a JSON object that gives each tensor's type, shape and bytes, and then the bytes.

#include <map>
#include <string>

#include "shardops/core/shape.hpp"

namespace shardops {

struct SafetensorsEntry {
  std::string type;
  Shape shape;
  /// Within the file.
  Range bytes;
};

/// By name. Throws InputError for a file that is damaged or too short.
std::map<std::string, SafetensorsEntry> read_safetensors_header(std::string const& file);

/// Both throw InputError.
[[noreturn]] void refuse_safetensors_type(std::string const& type, std::string const& address);
[[noreturn]] void refuse_safetensors_size(SafetensorsEntry const& entry, std::string const& address);

}  // namespace shardops
