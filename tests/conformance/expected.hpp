#pragma once

#include <string>

namespace shardops::test {

/// What an output's attributes and storage must show of how it was made.
struct Signs {
  int ranks = 1;
  /// Part of every step's `algorithm`.
  std::string algorithm;
  /// These two apply above one rank.
  bool communicates = false;
  bool is_virtual = false;
};

/// Adds a test failure for each way in which the output misses. HDF5 alone reads and converts the values, so that the
/// program's own reader is not the judge.
void expect_output(std::string const& output, std::string const& expected, Signs const& signs);

}  // namespace shardops::test
