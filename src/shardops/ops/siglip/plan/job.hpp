#pragma once

#include "shardops/core/element.hpp"
#include "shardops/ops/siglip/options.hpp"

namespace shardops::siglip {

/// A job as one rank sees it.
struct Job {
  /// Its kernel is never `automatic`.
  SiglipLossOptions options;
  Element element = Element::float32;
  Index features = 0;
  int ranks = 1;
  Index rows = 0;
  /// Of any rank.
  Index most_rows = 0;
};

/// Throws InputError.
void require_valid(Job const& job);

/// Whether a value is finite in the type that such operands are summed in.
bool is_representable(double value, Element operands);
void require_representable(char const* key, double value, Element operands);

}  // namespace shardops::siglip
