#pragma once

#include <gmock/gmock.h>

#include <optional>
#include <string>
#include <vector>

#include "support/program.hpp"

namespace shardops::test {

using Words = std::vector<std::string>;

/// The k-NN steps in the program's table, and the steps that it did not run.
Words finished_in(std::string const& table);
Words kept_in(std::string const& table);

/// The environment for a fault of faulty_disk.cpp. An empty `rank` means all.
Words fault_settings(std::string const& fault, std::filesystem::path const& folder, int call, std::string const& rank);

struct Setting {
  std::string layout;
  int ranks;
};

std::ostream& operator<<(std::ostream& stream, Setting const& setting);

/// A job of three steps. `second` reads `first`, and `third` reads `second` and the file train.h5. The output goes to
/// a folder of its own, so that a test sees all that a run leaves.
class Chain : public testing::TestWithParam<Setting> {
 public:
  static std::vector<Setting> settings() { return {{"single", 1}, {"single", 3}, {"per_rank", 1}, {"per_rank", 3}}; }

 protected:
  Chain();

  static int ranks() { return GetParam().ranks; }
  /// Overrides with which `third` takes far longer than any test waits, and with which every result is another.
  static Words endless();
  static Words other_seed();

  Words command(Words const& overrides = {}) const;
  Outcome run(Words const& overrides = {}) const;
  /// The launch with a fault of faulty_disk.cpp.
  Launch with_fault(std::string const& fault, int call = 0, std::optional<int> rank = {}) const;

  /// Writes train.h5 anew. Its last value, which the last rank reads, is `last`.
  void save_train(float last) const;

  /// The output of an unbroken run with these overrides, made on the first call.
  std::string unbroken(Words const& overrides = {}) const;
  /// The output has the bits of an unbroken run, and nothing else is left in its folder.
  void expect_result(Words const& overrides = {}) const;
  /// The steps of the output, each of which must have the bits of an unbroken run.
  Words steps_published() const;
  /// Resumes, which must keep at least `finished` and give the result.
  void expect_resume(Words const& finished) const;

  Scratch const inputs;
  Scratch const outputs;
  std::string const output = outputs / "out.h5";
};

}  // namespace shardops::test
