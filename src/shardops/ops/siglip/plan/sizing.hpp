#pragma once

// What a plan accepts, allocates and sends, from shapes alone.

#include "shardops/core/cost.hpp"
#include "shardops/ops/siglip/kernel.hpp"

namespace shardops::siglip {

/// Throws InputError.
void require_valid(Problem const& problem);

/// Whether a value is finite in the type that such operands are summed in.
bool is_representable(double value, Element operand);
void require_representable(char const* key, double value, Element operand);

struct RingSizes {
  Index chunk_limit = 0;
  /// The rows in each buffer of text or of its gradient.
  Index buffer_rows = 0;
};
RingSizes ring_sizes(Problem const& problem);

/// For `all_rows` split evenly; the problem's own row counts are ignored.
Cost cost_of(Problem problem, Index all_rows, int rank);

}  // namespace shardops::siglip
