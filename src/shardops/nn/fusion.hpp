#pragma once

#include "shardops/nn/device/fused_conv3d.hpp"

namespace shardops::nn {

/// Rewrites a network's layers as the few channels-last passes that suit a GPU. An elementwise layer only lengthens its
/// input's chain, and the convolution or sum that reads a chain computes it. A layer that does not join gets its inputs
/// written out with their channels first, and runs as it is.
template <class T>
class Fusion {
 public:
  using Node = detail::Node<T>;

  /// `largest` has the shapes of the n values. In the result, n + i is value i with its channels last, and 2n + i the
  /// sums of the convolution that makes it.
  static std::vector<Node> rewrite(std::vector<Node> const& nodes, Shapes const& largest);

  /// For Layer::joins. Each takes over the layer's work, or returns false.
  bool convolve(ConvWeights<T> const& conv);
  bool normalize(GroupNormWeights<T> const& norm);
  bool silu();
  bool upsample(Sides const& factor);
  bool add();

 private:
  explicit Fusion(Shapes const& largest);

  Chain<T> const& input(std::size_t i = 0) const { return chains_[node_->inputs[i]]; }
  /// The layer's own chain, which begins as its input's.
  Chain<T>& extend() { return chains_[node_->output] = input(); }
  /// Writes the sum of some chains as `value`, with its channels last or first.
  void write(std::size_t value, std::vector<Chain<T>> const& terms, bool channels_last);
  void write_channels_last(std::size_t value) { write(value, {chains_[value]}, true); }
  void need_channels_first(std::size_t value);

  Shapes const& largest_;
  /// By value.
  std::vector<Chain<T>> chains_;
  std::vector<bool> has_channels_first_;
  Node const* node_ = nullptr;
  std::vector<Node> passes_;
};

}  // namespace shardops::nn
