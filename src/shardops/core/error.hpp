#pragma once

#include <stdexcept>
#include <string>

namespace shardops {

/// The caller's mistake: a bad option, shape, value or file. Collective calls throw it on every rank.
class InputError : public std::runtime_error {
 public:
  explicit InputError(std::string const& message) : std::runtime_error(message) {}
  /// `key` is the option or tensor at fault, by its name in a deck, so that the program can give its line.
  InputError(std::string const& key, std::string const& message) : std::runtime_error(message), key_(key) {}

  char const* key() const { return key_.what(); }

 private:
  std::runtime_error key_{""};  // a string whose copy cannot throw
};

/// A failure of the machine: disk, memory, device or network.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shardops
