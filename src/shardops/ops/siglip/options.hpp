#pragma once

#include "shardops/core/index.hpp"
#include "shardops/exec/kernel.hpp"

namespace shardops {

/// The same on every rank.
struct SiglipLossOptions {
  /// Scale every row to unit length first. A zero row stays zero, and its gradient is zero.
  bool normalize = false;
  bool gradients = false;
  /// What a rank may spend on tiles and on text in transit, whatever the size of the job. Less means smaller tiles and
  /// more, shorter messages, down to 64 by 64 pairs and at most 32 rows.
  Index workspace_bytes = Index{160} << 20;
  Kernel kernel = Kernel::automatic;
  /// Forces one of the kernels that `shardops info` lists, whatever `kernel` says. Empty leaves the choice to the plan.
  KernelName kernel_name{};
};

}  // namespace shardops
