#pragma once

// Any convolution on the host, as an implicit GEMM. A task copies a block of x a few channels at a time, in a form
// where each tap reads the block at a fixed offset, and keeps its sums in the level-2 cache.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/buffer.hpp"
#include "shardops/ops/conv3d/host/direct_blocks.hpp"

namespace shardops::conv3d {

template <class T>
class HostDirect {
 public:
  using R = Real<T>;

  HostDirect(Geometry const& geometry, DirectBlocks const& blocks, T const* weight);

  /// Computes the job's patch in `groups`. Each worker of `crew` has DirectBlocks::worker_bytes.
  void run(Job<T> const& job, Range groups, R const* bias, Crew const& crew, Progress& progress) const;

 private:
  struct Task {
    Patch patch;
    Index group;
    /// Within the group.
    Range outputs;
  };

  /// The first samples of `likely_next` are fetched meanwhile.
  void run_task(Job<T> const& job, Task const& task, Task const& likely_next, R const* bias, char* scratch) const;

  DirectBlocks blocks_;
  /// [group][some input channels][panel of outputs][channel, tap][output]
  Buffer<R> weights_;
};

}  // namespace shardops::conv3d
