#include "shardops/nn/fusion.hpp"

#include <algorithm>

namespace shardops::nn {
namespace {

/// The passes sum in float32.
template <class T>
constexpr bool has_passes = std::is_same_v<Real<T>, float>;

/// Writes one chain, or the sum of two.
template <class T>
class ChainWriter final : public Layer<T> {
 public:
  ChainWriter(std::vector<Chain<T>> terms, Format const& format) : terms_(std::move(terms)), format_(format) {}

  Shape output_shape(Shapes const& x) const override { return terms_[0].output_shape(x[0]); }
  LayerMemory memory(Shapes const& largest) const override {
    return {0, chain_workspace_bytes(terms_[0].norm.has_value(), largest[0])};
  }

  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override {
    ChainOutput<float> output{{}, y};
    if (format_.is_channels_last()) {
      output = {view_of(reinterpret_cast<Quad<float>*>(y.data()), side(y, 0), side(y, 2), side(y, 3), side(y, 4),
                        format_.pitch / 4)};
    }
    ChainInput<T> const other{terms_.back(), x.back()};
    write_chain<T, float>(space, {terms_[0], x[0]}, terms_.size() > 1 ? &other : nullptr, output, workspace);
  }

 private:
  std::vector<Chain<T>> terms_;
  Format format_;
};

}  // namespace

template <class T>
Fusion<T>::Fusion(Shapes const& largest)
    : largest_(largest), chains_(largest.size()), has_channels_first_(largest.size()) {
  for (std::size_t value = 0; value < chains_.size(); ++value) chains_[value].source = value;
  has_channels_first_[0] = true;
}

template <class T>
auto Fusion<T>::rewrite(std::vector<Node> const& nodes, Shapes const& largest) -> std::vector<Node> {
  // The passes count along each axis in 32 bits.
  auto const fits = [](Shape const& shape) { return *std::max_element(shape.begin(), shape.end()) < Index{1} << 28; };
  if (!has_passes<T> || !std::all_of(largest.begin(), largest.end(), fits)) return nodes;
  Fusion fusion(largest);
  for (Node const& node : nodes) {
    fusion.node_ = &node;
    if (node.layer->joins(fusion)) continue;
    for (std::size_t const value : node.inputs) fusion.need_channels_first(value);
    fusion.passes_.push_back(node);
    fusion.has_channels_first_[node.output] = true;
  }
  fusion.need_channels_first(nodes.size());
  return std::move(fusion.passes_);
}

template <class T>
bool Fusion<T>::convolve([[maybe_unused]] ConvWeights<T> const& conv) {
  if constexpr (has_passes<T>) {
    Conv3dOptions const& options = conv.options;
    if (options.groups > 1 || options.algorithm == Conv3dAlgorithm::winograd || !options.kernel_name.empty())
      return false;
    auto const pass = std::make_shared<FusedConv3d<T>>(input(), conv);
    if (pass->pays(largest_[input().source % largest_.size()])) {
      std::size_t const value = node_->output, stored = 2 * largest_.size() + value;
      passes_.push_back({pass, {input().source}, stored, volume(pass->format().stored_shape(largest_[value]))});
      chains_[value] = {stored, pass->format(), conv.bias, std::nullopt, options.activation};
      return true;
    }
  }
  return false;
}

template <class T>
bool Fusion<T>::normalize(GroupNormWeights<T> const& norm) {
  if (!input().format.is_channels_last()) return false;
  if (!input().is_linear()) write_channels_last(node_->inputs[0]);
  extend().norm = norm;
  return true;
}

template <class T>
bool Fusion<T>::silu() {
  if (!input().format.is_channels_last()) return false;
  if (input().activation != Activation::none) write_channels_last(node_->inputs[0]);
  extend().activation = Activation::silu;
  return true;
}

template <class T>
bool Fusion<T>::upsample(Sides const& factor) {
  Chain<T>& chain = extend();
  for (int axis = 0; axis < 3; ++axis) chain.factor[axis] *= factor[axis];
  return true;
}

template <class T>
bool Fusion<T>::add() {
  if (!input(0).format.is_channels_last() && !input(1).format.is_channels_last()) return false;
  if (!input(0).is_linear() && !input(1).is_linear()) write_channels_last(node_->inputs[1]);
  std::size_t const linear = input(1).is_linear() ? 1 : 0;
  write(node_->output, {input(1 - linear), input(linear)}, true);
  return true;
}

template <class T>
void Fusion<T>::write(std::size_t value, [[maybe_unused]] std::vector<Chain<T>> const& terms, bool channels_last) {
  Shape const& shape = largest_[value];
  Format const format{channels_last ? round_up(shape[1], 4) : 0};
  Node pass{nullptr,
            {},
            channels_last ? largest_.size() + value : value,
            volume(channels_last ? format.stored_shape(shape) : shape)};
  if constexpr (has_passes<T>) pass.layer = std::make_shared<ChainWriter<T>>(terms, format);
  for (Chain<T> const& term : terms) pass.inputs.push_back(term.source);
  if (channels_last) chains_[value] = {pass.output, format};
  passes_.push_back(std::move(pass));
}

template <class T>
void Fusion<T>::need_channels_first(std::size_t value) {
  if (!has_channels_first_[value]) write(value, {chains_[value]}, false);
  has_channels_first_[value] = true;
}

template class Fusion<float>;
template class Fusion<double>;
template class Fusion<bfloat16>;

}  // namespace shardops::nn
