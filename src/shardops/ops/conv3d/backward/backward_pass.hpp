#pragma once

#include "shardops/comm/rank_sum.hpp"
#include "shardops/ops/conv3d/backward/local_gradients.hpp"
#include "shardops/ops/conv3d/conv3d.hpp"
#include "shardops/ops/conv3d/dist/halo_gradients.hpp"
#include "shardops/ops/conv3d/forward_pass.hpp"
#include "shardops/ops/conv3d/plan/gradient_sums.hpp"

namespace shardops::conv3d {

/// One rank's share of the gradients.
template <class T>
class BackwardPass {
 public:
  using R = Real<T>;

  /// `forward` outlives it. `held` is as for gradient_sums_cost.
  BackwardPass(Space const& space, ForwardPass<T> const& forward, std::vector<Range> const& held, bool has_weight_sum);

  void set_weights(Space const& space, In<T, 5> weight);

  /// Collective. With an activation, `gradients` has a y.
  void run(Space const& space, In<T, 5> x, In<T, 5> grad_y, Conv3dGradients<T> const& gradients) const;

  std::string algorithm() const { return parts_.empty() ? "none on this rank" : parts_.front().algorithm(); }

 private:
  /// What the steps of one run share.
  struct Run {
    Space const& space;
    Conv3dGradients<T> const& wanted;
    Subtensor<T const> x;
    OutputGradient<T> gradient;
    Subtensor<R> grad_x;
    Subtensor<R> y;
    Progress& progress;
  };

  void run_with_halos(Run const& run) const;
  /// Where ranks have only some channels of y's gradient, they gather it a slab ahead.
  void run_with_gathers(Run const& run) const;
  /// Adds the terms of `outputs` to the gradients of the weight, the bias and the rank's own x.
  void add_terms(Run const& run, HaloedInput<T> const& x, OutputGradient<T> const& gradient,
                 Patch const& outputs) const;
  void add_input_terms(Space const& space, OutputGradient<T> const& gradient, Patch const& outputs,
                       Patch const& samples, Subtensor<R> const& to) const;
  bool overwrites_all_of(Subtensor<R> const& grad_x) const;
  void sum_shared_inputs(Space const& space, Out<R, 5> grad_x) const;
  void store_parameters(Space const& space, Conv3dGradients<T> const& wanted) const;

  ForwardPass<T> const& forward_;
  Decomposition const& decomposition_;
  /// Of the whole weight.
  Box weight_box_;
  std::vector<LocalGradients<T>> parts_;
  Buffer<double> weight_totals_;
  ChannelSums<T> bias_totals_;
  std::optional<HaloGradients<R>> halos_;
  /// Two slabs: one is gathered while the other is used.
  Buffer<T> gathered_;

  Range own_channels_;
  std::vector<SharedChannels> shared_;
  RankSum<R> input_sum_;
  /// The whole weight and then the whole bias, where they are summed over ranks.
  Buffer<R> parameters_;
  RankSum<R> parameter_sum_;
};

}  // namespace shardops::conv3d
