#pragma once

// Any convolution on the host, as an implicit GEMM. A task copies a block of x a few channels at a time, in a form
// where each tap reads the block at a fixed offset, and keeps its sums in the level-2 cache.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/conv3d/host_blocks.hpp"

namespace shardops::conv3d {

struct DirectBlocks {
  /// The most positions and output channels of a task.
  Extent extent{1, 1, 1, 1};
  Index outputs = 1;
  /// The input channels that are copied at a time.
  Index inputs = 1;
  /// The copies that each axis needs: see Strips.
  std::array<Index, 3> strips{};
  Index worker_bytes = 0;
  /// An estimate for the whole convolution.
  double cycles = 0;
};

/// The blocks that should be fastest for outputs of `extent`.
DirectBlocks choose_direct_blocks(Geometry const& geometry, Extent const& extent, Host const& host);

template <class T>
class HostDirect {
 public:
  using R = Real<T>;

  HostDirect(Geometry const& geometry, DirectBlocks const& blocks, T const* weight);

  /// Computes the job's patch in `groups`. Each worker of `crew` has DirectBlocks::worker_bytes.
  void run(Job<T> const& job, Range groups, R const* bias, Crew const& crew, Progress& progress) const;

 private:
  void run_block(Job<T> const& job, Patch const& patch, Index group, Range outputs, R const* bias, char* scratch) const;

  DirectBlocks blocks_;
  /// [group][some input channels][panel of outputs][channel, tap][output]
  Buffer<R> weights_;
};

}  // namespace shardops::conv3d
