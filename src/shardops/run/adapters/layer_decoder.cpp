#include "shardops/run/adapters/layer_decoder.hpp"

#include <map>
#include <utility>

#include "shardops/exec/views.hpp"
#include "shardops/nn/kernels.hpp"
#include "shardops/ops/conv3d/local_conv3d.hpp"

namespace shardops::run::layers {
namespace {

/// The memory that all layers share, and that of the convolutions' plans.
struct Needs {
  Needs(Network const& network, std::vector<Shape> const& values, Element operand) {
    for (Layer const& layer : network) {
      Shape const& x = values[layer.input];
      if (layer.type == LayerType::group_norm) moments = greater(moments, NormSizes(x, layer.groups).scratch_moments());
      if (layer.type != LayerType::conv3d) continue;
      LocalConv3dMemory const memory = local_conv3d_memory(x, layer.weight_shape, operand, layer.conv);
      plan_bytes += memory.plan_bytes;
      conv_scratch = greater(conv_scratch, memory.scratch_bytes);
      if (operand != real_of(operand)) narrowed = greater(narrowed, volume(x));
    }
  }

  double plan_bytes = 0;
  Index conv_scratch = 0;
  Index moments = 0;
  /// A convolution's input, rounded to the operands' type.
  Index narrowed = 0;
};

template <class T>
class Decoder : public TileDecoder<T> {
 public:
  using R = Real<T>;

  Decoder(Network const& network, Shape const& largest_tile, Shards tensors, Kernel kernel)
      : network_(network),
        largest_(value_shapes(network, largest_tile)),
        program_(network, largest_tile),
        tensors_(std::move(tensors)),
        kernels_(resolve(kernel) == Kernel::simd ? host_kernels<T>() : team_kernels<T>()) {}

  Index channels() const override { return largest_.back()[1]; }

  void prepare(std::vector<Shape> const& tile_shapes) override {
    if (tile_shapes.empty()) return;
    for (Shape const& tile : tile_shapes) shapes_[tile] = value_shapes(network_, tile);
    for (std::size_t i = 0; i < network_.size(); ++i) {
      Layer const& layer = network_[i];
      if (layer.type != LayerType::conv3d) continue;
      In<T, 5> const weight = tensors_[layer.prefix + "weight"].template view<T, 5>();
      In<R, 1> const bias = tensors_[layer.prefix + "bias"].template view<R, 1>();
      convolutions_.try_emplace(i, largest_[layer.input], weight, bias, layer.conv);
    }
    for (Index const size : program_.buffers) buffers_.emplace_back("shardops::layers::values", size);
    Needs const needs(network_, largest_, element_of<T>());
    conv_scratch_ = Buffer<char>("shardops::layers::conv_scratch", needs.conv_scratch);
    moments_ = Buffer<simd::Moments>("shardops::layers::moments", needs.moments);
    narrowed_ = Buffer<T>("shardops::layers::narrowed", needs.narrowed);
  }

  void decode(Space const& space, In<T, 5> tile, Out<R, 5> decoded) override {
    std::vector<Shape> const& shapes = shapes_.at(shape_of(tile));
    auto const memory = [&](std::size_t i) { return i < buffers_.size() ? buffers_[i].data() : decoded.data(); };
    kernels_.widen(space, tile.data(), volume(shapes[0]), memory(0));
    for (Pass const& pass : program_.passes) {
      Layer const& layer = network_[pass.layer];
      Shape const& shape = shapes[layer.input];
      R const* const x = memory(pass.from);
      R* const y = memory(pass.to);
      switch (layer.type) {
        case LayerType::conv3d:
          convolutions_.at(pass.layer)
              .run(space, operand(space, x, shape), shaped_view<5>(y, shapes[pass.layer + 1]), conv_scratch_);
          break;
        case LayerType::group_norm:
          kernels_.group_norm(
              space, {NormSizes(shape, layer.groups), layer.eps, tensors_[layer.prefix + "weight"].template data<T>(),
                      tensors_[layer.prefix + "bias"].template data<R>(), pass.then_silu, x, y, moments_.data()});
          break;
        case LayerType::silu:
          kernels_.silu(space, x, volume(shape), y);
          break;
        case LayerType::upsample:
          kernels_.upsample(space, {shape, layer.factor, x, y});
          break;
        case LayerType::add:
          kernels_.add(space, x, memory(pass.other), volume(shape), y);
          break;
      }
    }
  }

 private:
  In<T, 5> operand([[maybe_unused]] Space const& space, R const* x, Shape const& shape) const {
    if constexpr (std::is_same_v<T, R>) {
      return shaped_view<5>(x, shape);
    } else {
      kernels_.narrow(space, x, volume(shape), narrowed_.data());
      return shaped_view<5>(narrowed_.data(), shape);
    }
  }

  Network network_;
  std::vector<Shape> largest_;
  Program program_;
  Shards tensors_;
  Kernels<T> kernels_;
  /// For each distinct shape of tile, those of all values.
  std::map<Shape, std::vector<Shape>> shapes_;
  /// By layer. One serves tiles of every shape.
  std::map<std::size_t, LocalConv3d<T>> convolutions_;
  std::vector<Buffer<R>> buffers_;
  Buffer<char> conv_scratch_;
  Buffer<simd::Moments> moments_;
  Buffer<T> narrowed_;
};

}  // namespace

template <class T>
std::shared_ptr<TileDecoder<T>> make_decoder(Network const& network, Shape const& largest_tile, Shards const& tensors,
                                             Kernel kernel) {
  return std::make_shared<Decoder<T>>(network, largest_tile, tensors, kernel);
}

double decoder_bytes(Network const& network, Shape const& largest_tile, Element operand) {
  auto const bytes = [](Index count, Index each) { return static_cast<double>(count) * static_cast<double>(each); };
  Needs const needs(network, value_shapes(network, largest_tile), operand);
  double total = needs.plan_bytes + bytes(needs.conv_scratch, 1) + bytes(needs.moments, sizeof(simd::Moments)) +
                 bytes(needs.narrowed, size_of(operand));
  for (Index const size : Program(network, largest_tile).buffers) total += bytes(size, size_of(real_of(operand)));
  return total;
}

template std::shared_ptr<TileDecoder<float>> make_decoder(Network const&, Shape const&, Shards const&, Kernel);
template std::shared_ptr<TileDecoder<double>> make_decoder(Network const&, Shape const&, Shards const&, Kernel);
template std::shared_ptr<TileDecoder<bfloat16>> make_decoder(Network const&, Shape const&, Shards const&, Kernel);

}  // namespace shardops::run::layers
