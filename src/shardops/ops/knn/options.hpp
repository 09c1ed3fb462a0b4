#pragma once

#include <vector>

#include "shardops/core/index.hpp"
#include "shardops/exec/kernel.hpp"

namespace shardops {

enum class KnnMetric {
  inner_product,
  /// A zero row scores 0 against everything.
  cosine,
  /// The squared distance; the smallest is the best.
  l2,
};

struct KnnOptions {
  /// Neighbours for each query: at most the rows of the whole train set.
  Index k = 1;
  KnnMetric metric = KnnMetric::inner_product;
  /// The train shard is given as [d, n], not as [n, d].
  bool train_transposed = false;

  /// One vote is held among each of these numbers of best neighbours, none above k. They need labels.
  std::vector<Index> vote_k;
  /// A voter weighs exp(score / temperature), or exp(-score / temperature) for `l2`.
  double temperature = 0.07;

  /// What the plan may allocate beside its copies of the train shard. It never takes less than one query needs.
  Index workspace_bytes = 200'000'000;
  /// The most queries, of all ranks together, that are searched at a time; 0 leaves it to the plan. Longer runs go in
  /// several batches. Neither this nor `workspace_bytes` changes a result.
  Index max_batch = 0;
  Kernel kernel = Kernel::automatic;
  /// Forces one of the kernels that `shardops info` lists, whatever `kernel` says. Empty leaves the choice to the plan.
  KernelName kernel_name{};

  /// The queries stand for train rows, and none finds its own. k is then less than the rows of the whole train set.
  bool exclude_self = false;
};

}  // namespace shardops
