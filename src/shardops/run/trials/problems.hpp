#pragma once

// What `shardops selftest` asks of each operator.

#include <string>
#include <vector>

namespace shardops::run {

/// A step on random tensors, which are the same on every machine.
struct TestProblem {
  std::string op;
  std::string name;
  /// Of its float64 results, on the inputs as float32 rounds them and as bfloat16 does. They show that a kernel's
  /// float64 results can judge the others. After a change to the keys, `selftest` prints the new ones.
  double float32_checksum;
  double bfloat16_checksum;
  /// A small one makes many tiles of a small problem. Empty for the default.
  std::string workspace;
  /// TOML.
  std::string keys;
};

/// Those of an operator stand together, and its first also runs across the ranks.
std::vector<TestProblem> test_problems();

}  // namespace shardops::run
