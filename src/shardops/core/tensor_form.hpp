#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "shardops/core/shape.hpp"

namespace shardops {

/// A dataset in one file, or the same dataset of several, joined along `axis`.
struct StoredTensor {
  /// Absolute. With `glob`, one pattern, in which the deck's own folder is escaped with backslashes.
  std::vector<std::string> files;
  bool glob = false;
  /// Empty for a .npy file, whose one array has no name.
  std::string dataset;
  /// Counts from the end if negative.
  Index axis = 0;
  /// 16-bit integer or opaque data holds bfloat16 bits.
  bool as_bfloat16 = false;
  /// If there are any, they take the place of `dataset`, and are stacked. `axis` is one of their own.
  std::vector<std::string> datasets{};
  /// The place of a new axis, which counts `datasets`, or else the files.
  std::optional<Index> stack{};
};

/// Values that depend on the seed and on their index in the whole tensor alone.
struct RandomTensor {
  /// Standard normal, or else uniform in [0, 1).
  bool normal = true;
  Shape shape;
  std::uint64_t seed = 0;
  /// Unit length along the last axis.
  bool normalize = false;
};

/// An output of an earlier step.
struct StepTensor {
  std::string step;
  std::string name;
};

/// Where a deck says that a tensor comes from, and how to rearrange it: `slice`, and then the others in order.
struct TensorForm {
  std::variant<StoredTensor, RandomTensor, StepTensor> origin;
  std::optional<std::vector<Index>> permute;
  std::vector<Index> flip;
  /// One side may be -1.
  std::optional<Shape> reshape;
  /// What NumPy would have between the brackets.
  std::string slice{};
};

}  // namespace shardops
