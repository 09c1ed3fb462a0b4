#pragma once

#include "shardops/ops/conv3d/backward/output_gradient.hpp"
#include "shardops/ops/conv3d/local_kernel.hpp"
#include "shardops/ops/conv3d/plan/phases.hpp"

namespace shardops::conv3d {

/// How the gradient of x is cut into pieces, and the convolution of each class of phases.
struct InputGradientLayout {
  /// `forward` has the extent of the outputs that a run is given, and the activation that it has to undo. With `adds`,
  /// runs add to the gradient, and otherwise one run makes it.
  InputGradientLayout(Problem const& forward, bool adds);

  KernelMemory memory() const;

  /// Whether a convolution writes straight into the gradient. If not, its results are added to that.
  bool in_place;
  /// Of x.
  Extent piece;
  std::vector<PhaseClass> classes;
  std::vector<Problem> convolutions;
  /// The most values of y's gradient that are made for a piece, and of a convolution's results.
  Index output_values = 0;
  Index phase_values = 0;
};

/// The gradient of x within one rank, by the kernels of the forward pass.
template <class T>
class InputGradient {
 public:
  InputGradient(Space const& space, Problem const& forward, bool adds);

  bool in_place() const { return layout_.in_place; }

  void set_weights(Space const& space, In<T, 5> weight, Workspace workspace);

  /// What the positions `outputs` give to those of `samples`, which lie within the box that they read.
  void run(Space const& space, OutputGradient<T> const& gradient, Patch const& outputs, Patch const& samples,
           Subtensor<Real<T>> const& to, Workspace workspace) const;

 private:
  Geometry geometry_;
  InputGradientLayout layout_;
  std::vector<LocalKernel<T>> kernels_;
};

}  // namespace shardops::conv3d
