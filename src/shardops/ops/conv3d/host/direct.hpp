#pragma once

// Any convolution on the host, as an implicit GEMM. A task copies a block of x a few channels at a time, in a form
// where each tap reads the block at a fixed offset, and keeps its sums in the level-2 cache.

#include "shardops/ops/conv3d/host/direct_blocks.hpp"

namespace shardops::conv3d {

template <class T>
class HostDirect final : public Conv3dKernel<T> {
 public:
  using R = Real<T>;

  static bool applies(Problem const& problem) { return problem.options.algorithm != Conv3dAlgorithm::winograd; }
  static KernelMemory memory(Problem const& problem);

  HostDirect(Space const& space, Problem const& problem);

  std::string method() const override { return "direct, implicit GEMM (simd)"; }
  void set_weights(Space const& space, In<T, 5> weight) override;
  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override;

  /// The same for some groups. Each worker has DirectBlocks::worker_bytes.
  void run_groups(Operands<T> const& operands, Range groups, Workers const& workers, Progress& progress) const;

 private:
  struct Task {
    Patch patch;
    Index group;
    /// Within the group.
    Range outputs;
  };

  /// The first samples of `likely_next` are fetched meanwhile.
  void run_task(Operands<T> const& operands, Task const& task, Task const& likely_next, Workspace workspace) const;

  Geometry geometry_;
  DirectBlocks blocks_;
  /// [group][some input channels][panel of outputs][channel, tap][output]
  Buffer<R> weights_;
};

}  // namespace shardops::conv3d
