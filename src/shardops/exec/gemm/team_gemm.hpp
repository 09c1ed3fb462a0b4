#pragma once

#include "shardops/exec/gemm/gemm.hpp"

namespace shardops {

/// gemm as a team kernel, for the 16-bit factors and the batches of a GPU build that has no vendor library,
/// and for very long sums: it adds them up in float64.
template <class T, class Result = Real<T>>
void team_gemm(Space const& space, Product<T, Result> const& product, Batch const& batch);

}  // namespace shardops
