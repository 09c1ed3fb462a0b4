#pragma once

// Winograd on the host, a block of outputs at a time, in three stages. Each frame's tiles are transformed along H and
// W. At each of their 36 points there remains a convolution along T, whose own transforms and products stay in the
// level-2 cache. Then each frame is transformed back.

#include "shardops/ops/conv3d/host/direct.hpp"
#include "shardops/ops/conv3d/host/winograd_blocks.hpp"

namespace shardops::conv3d {

template <class T>
class HostWinograd final : public Conv3dKernel<T> {
 public:
  using R = Real<T>;

  static bool applies(Problem const& problem) {
    return problem.options.algorithm != Conv3dAlgorithm::direct && problem.geometry.suits_winograd();
  }
  static bool pays(Problem const& problem);
  static KernelMemory memory(Problem const& problem);

  HostWinograd(Space const& space, Problem const& problem)
      : HostWinograd(space, problem, choose_winograd_blocks(problem)) {}
  HostWinograd(Space const& space, Problem const& problem, WinogradBlocks const& blocks);

  std::string method() const override;
  void set_weights(Space const& space, In<T, 5> weight) override;
  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override;

 private:
  void run_block(Operands<T> const& operands, Index group, Workspace points, Workers const& workers,
                 Progress& progress) const;

  Geometry geometry_;
  WinogradBlocks blocks_;
  Buffer<R> weights_;
  /// [group, input]: see is_drowned.
  Buffer<R> gains_;
  /// For the outputs that a NaN, an infinity or a huge value in their tile has spoiled.
  HostDirect<T> direct_;
};

}  // namespace shardops::conv3d
