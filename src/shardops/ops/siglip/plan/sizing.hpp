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

/// Whether its kernel rounds the gradients by the logits to bfloat16.
bool rounds_gradients(Problem const& problem);

/// The side of with_partial_sums' blocks, or 0 where the sums are short or precise enough without.
Index partial_sum_rows(Problem const& problem, Index all_rows);

/// The power of two to multiply a tensor by, so that no sum of `all_rows` of its values overflows, and their products
/// with small gradients do not vanish. It is 1 for all but absurd data.
double range_factor(double largest_magnitude, Index all_rows, Element operand);

/// For `all_rows` split evenly; the problem's own row counts are ignored.
Cost cost_of(Problem problem, Index all_rows, int rank);

}  // namespace shardops::siglip
