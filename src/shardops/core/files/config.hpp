#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops {

/// A JSON object of a model's settings. One that is absent or null has the value `otherwise`, and one of the wrong type
/// throws InputError. It remembers which were asked for.
class Config {
 public:
  /// No count is larger, so that products of a few do not overflow.
  static constexpr Index largest_count = 1 << 16;

  explicit Config(std::string const& file);
  Config section(std::string const& key);

  bool flag(std::string const& key, bool otherwise);
  Index count(std::string const& key, Index otherwise, Index least = 1);
  double real(std::string const& key, double otherwise);
  std::string text(std::string const& key, std::string const& otherwise);
  std::vector<bool> flags(std::string const& key, std::vector<bool> const& otherwise);
  std::vector<Index> counts(std::string const& key, std::vector<Index> const& otherwise);
  std::vector<double> reals(std::string const& key, std::vector<double> const& otherwise);
  std::vector<std::string> texts(std::string const& key, std::vector<std::string> const& otherwise);
  std::map<std::string, std::string> named_texts(std::string const& key);

  bool has(std::string const& key);
  /// For settings that do not change the result.
  void ignore(std::vector<std::string> const& keys) { asked_.insert(keys.begin(), keys.end()); }
  /// Those that nobody has asked for, but for notes, whose names begin with an underscore.
  std::vector<std::string> unknown() const;

  /// Throws "FILE: KEY = VALUE `fault`".
  [[noreturn]] void refuse(std::string const& key, std::string const& fault) const;

 private:
  struct Json;

  Config(std::string file, std::shared_ptr<Json const> json) : file_(std::move(file)), json_(std::move(json)) {}

  template <class Value, class Fits>
  Value read(std::string const& key, Value const& otherwise, Fits const& fits, std::string const& expected);

  std::string file_;
  std::shared_ptr<Json const> json_;
  std::set<std::string> asked_;
};

}  // namespace shardops
