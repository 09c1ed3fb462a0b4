#pragma once
#include <cstdlib>
#include <string>
namespace shardops::disco {
inline int knob(char const* name, int otherwise) {
  char const* value = std::getenv((std::string("K_") + name).c_str());
  return value != nullptr ? std::atoi(value) : otherwise;
}
}  // namespace shardops::disco
