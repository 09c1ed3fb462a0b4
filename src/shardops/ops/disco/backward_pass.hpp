#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardops/comm/rank_sum.hpp"
#include "shardops/exec/activation/gradient.hpp"
#include "shardops/ops/disco/disco_conv.hpp"
#include "shardops/ops/disco/dist/halo_gradients.hpp"
#include "shardops/ops/disco/forward_pass.hpp"
#include "shardops/ops/disco/plan/adjoint.hpp"

namespace shardops::disco {

/// A rank's part of DiscoConv::backward. Its kernels use the workspace of `forward`, which must outlive it.
template <class T>
class BackwardPass {
 public:
  BackwardPass(Space const& space, ForwardPass<T> const& forward, PsiRows const& psi, HaloPlan const& halo);

  Index workspace_bytes() const { return workspace_bytes_; }
  std::string const& algorithm() const { return algorithm_; }
  void set_weights(Space const& space, In<T, 3> weight);
  /// Collective.
  void run(Space const& space, In<T, 4> x, In<T, 4> grad_y, DiscoGradients<T> const& wanted) const;

 private:
  using R = Real<T>;

  struct Block {
    AdjointBlock::Kind kind;
    Index rows, columns;
    Buffer<Run> runs;
    std::unique_ptr<DiscoKernel<T>> kernel;
  };

  /// The samples of one pass.
  struct Samples {
    Space const& space;
    Index count;
    Planes<T> x;
    /// Before the activation.
    In<T, 4> grad_y;
    /// Without data if it is not wanted.
    Out<R, 2> grad_x;
    DiscoGradients<T> const& wanted;
    Progress& progress;
  };

  void make_blocks(Space const& space, Problem const& adjoint, PsiRows const& psi, HaloPlan const& halo);
  Pass pass_of(Samples const& samples, Index channels) const;
  /// Makes y, if that is wanted or there is an activation, which it undoes in the samples' grad_y.
  void run_forward(Samples& samples, R* y) const;
  void add_gradients(Samples const& samples) const;
  void run_blocks(Samples const& samples, AdjointBlock::Kind kind) const;
  void store_parameters(Space const& space, DiscoGradients<T> const& wanted) const;

  ForwardPass<T> const& forward_;
  Geometry geometry_;
  Index workspace_bytes_ = 0;
  std::string algorithm_;
  std::vector<Block> blocks_;
  /// Finds the gradient of the weights, unless the blocks do.
  std::unique_ptr<DiscoKernel<T>> weight_kernel_;
  bool blocks_find_weights_ = false;
  /// The adjoint's bias, and the grad_y of other ranks.
  Buffer<R> no_bias_;
  Buffer<T> zeros_;
  Buffer<R> halo_gradients_, block_gradient_;
  Buffer<T> block_x_;
  ReturnedHalos<R> polar_, azimuth_;
  /// y before its activation, and grad_y after that is undone. In float32 and float64 they are one.
  Buffer<R> before_;
  Buffer<T> rounded_;
  Buffer<double> weight_totals_;
  ChannelSums<T> bias_totals_;
  RankSum<R> polar_sum_, azimuth_sum_;
};

}  // namespace shardops::disco
