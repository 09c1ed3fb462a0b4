#pragma once

namespace shardops {

/// What one rank needs for an operator, predicted from shapes alone. Reals, so that absurd jobs do not overflow.
struct Cost {
  /// The peak that the plan allocates, beyond the caller's inputs and outputs.
  double workspace_bytes = 0;
  /// What one run adds to Comm::sent_bytes.
  double sent_bytes = 0;
  /// Set where the traffic depends on the data, and `sent_bytes` is an upper bound.
  bool sent_is_bound = false;
};

}  // namespace shardops
