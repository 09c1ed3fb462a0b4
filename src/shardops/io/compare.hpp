#pragma once

#include <string>
#include <vector>

#include "shardops/core/index.hpp"

namespace shardops::io {

/// Reals agree where |a - b| <= absolute + relative * |b|. Integers must be equal.
struct Tolerance {
  double relative = 1e-4;
  /// If negative, `relative` times the largest finite magnitude in b's dataset.
  double absolute = -1;
};

struct Comparison {
  Index datasets = 0;
  /// One line for each dataset that is missing from either file, has another shape, or differs.
  std::vector<std::string> differences;
};

/// Compares the datasets of two files, in bounded pieces. Throws InputError for a file that cannot be read.
/// A dataset is left out if its path, or the last parts of it, are among `skipped`. So is a dimension scale that
/// only one file has.
Comparison compare_files(std::string const& a, std::string const& b, Tolerance const& tolerance,
                         std::vector<std::string> const& skipped = {});

/// "1.10.8"
std::string hdf5_version();

}  // namespace shardops::io
