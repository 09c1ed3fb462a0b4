#pragma once

#include "shardops/nn/device/chain.hpp"
#include "shardops/nn/device/dense_conv.hpp"
#include "shardops/nn/layer.hpp"
#include "shardops/ops/conv3d/options.hpp"

namespace shardops::nn {

template <class T>
struct ConvWeights {
  In<T, 5> weight;
  In<Real<T>, 1> bias;
  Conv3dOptions options;
};

/// A chain and the convolution that reads it. The result has its channels last, and is left without its bias and its
/// activation.
///
/// Along an axis that the chain doubles, three taps read just two samples. So the doubling is left out, and even and
/// odd outputs become two phases: twice the output channels, of two taps each.
template <class T>
class FusedConv3d final : public Layer<T> {
 public:
  FusedConv3d(Chain<T> const& input, ConvWeights<T> const& conv);

  Format const& format() const { return format_; }
  /// Whether it should beat a LocalConv3d, for a source of this shape.
  bool pays(Shape const& source) const;

  Shape output_shape(Shapes const& x) const override;
  LayerMemory memory(Shapes const& largest) const override;
  void prepare(Space const& space, Shapes const& largest) override;
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;

 private:
  /// The convolution that is really computed. Padding that it cannot add is in its `sides`; with `all_padded`, all is.
  ConvShape shape_for(Shape const& source, bool all_padded = false) const;

  /// Without the doublings that are folded into the weights.
  Chain<T> input_;
  ConvWeights<T> conv_;
  Format format_;
  /// For one run of input channels, with `padding` in front, and no sides.
  ConvShape folded_;
  Index runs_ = 1;
  Sides doubled_{1, 1, 1};
  Buffer<T> weights_;
  DenseConv<T> product_;
};

}  // namespace shardops::nn
