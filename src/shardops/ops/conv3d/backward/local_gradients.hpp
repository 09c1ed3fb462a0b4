#pragma once

#include "shardops/ops/conv3d/backward/input_gradient.hpp"
#include "shardops/ops/conv3d/backward/weight_kernel.hpp"

namespace shardops::conv3d {

/// Of a LocalGradients that is made with these arguments.
KernelMemory local_gradients_memory(Problem const& forward, bool adds);

/// The gradients of one convolution within a rank.
template <class T>
class LocalGradients {
 public:
  /// See InputGradientLayout.
  LocalGradients(Space const& space, Problem const& forward, bool adds);

  /// Adds the terms of the operands' patch to totals [O, C / groups * taps].
  void add_weight_terms(Space const& space, Operands<T> operands, OutputGradient<T> const& gradient,
                        Out<double, 2> totals, Workspace workspace) const;

  std::string algorithm() const { return kernel_->method(); }

  InputGradient<T> input;

 private:
  /// Its extent is that of the pieces in which y's gradient is made.
  Problem problem_;
  weight_gradient::Entry const* entry_;
  std::unique_ptr<weight_gradient::WeightKernel<T>> kernel_;
};

}  // namespace shardops::conv3d
