#pragma once

#include <map>
#include <utility>

#include "shardops/nn/layer.hpp"
#include "shardops/ops/tiled/decoder.hpp"

namespace shardops::nn {

/// By a layer's input key, the name of the value that it reads. A key that is left out reads the latest value.
using Names = std::map<std::string, std::string>;

/// Layers that run one after another within a rank; nothing here communicates. A buffer is used again once its value
/// has been read for the last time. All calls throw InputError, and only `prepare` and `run` need Kokkos.
/// As the decoder of a TiledDecode it is prepared for you. Give all ranks the same largest shape, to compute alike.
template <class T>
class Network : public TileDecoder<T> {
 public:
  /// For inputs [B, C, T, H, W] of up to this shape, for which layers tune themselves. The input has the name "z".
  explicit Network(Shape const& largest);
  Network(Network const&) = delete;
  Network& operator=(Network const&) = delete;

  Network& add(std::unique_ptr<Layer<T>> layer, Names const& inputs = {});
  template <class Class, class = std::enable_if_t<std::is_base_of_v<Layer<T>, Class>>>
  Network& add(Class layer, Names const& inputs = {}) {
    return add(std::make_unique<Class>(std::move(layer)), inputs);
  }
  /// Names the latest value.
  Network& name(std::string const& text);

  /// For the largest input, the shape that a next layer with these `inputs` would read at "input".
  Shape const& shape_at(Names const& inputs) const { return largest_[value_at(inputs, "input")]; }
  Shape output_shape(Shape const& x) const { return value_shapes(x).back(); }
  /// For the largest input.
  double flops() const { return flops_; }
  /// What `prepare` allocates.
  double memory_bytes() const { return make_plan().bytes; }

  /// Call it after the last `add`. Reads the weights and allocates, in the order of `space`, and waits for it.
  void prepare(Space const& space);
  /// `y` has the output_shape of `x`. It allocates no tensors.
  void run(Space const& space, In<T, 5> x, Output<T> const& y);

  Index channels() const override { return largest_.back()[1]; }
  Index largest_batch() const override;
  void prepare(Shapes const& tile_shapes) override { prepare_on(Space(), tile_shapes); }
  void prepare_on(Space const& space, Shapes const& tile_shapes) override {
    if (!tile_shapes.empty()) prepare(space);
  }
  void decode(Space const& space, In<T, 5> tile, Output<T> decoded) override { run(space, tile, decoded); }

 private:
  /// Value 0 is the input, and value i + 1 is what layer i gives.
  using Node = detail::Node<T>;

  /// Which buffer holds what.
  struct Plan {
    /// The layers, with those that fuse made one.
    std::vector<Node> passes;
    /// By value, and then for the two channels-last forms that a GPU may give each. The last value is in the caller's
    /// memory.
    std::vector<std::size_t> buffer_of;
    std::vector<Index> buffer_sizes;
    Index workspace_bytes;
    /// All that is allocated.
    double bytes;
  };

  std::string prefix(std::size_t layer) const { return "layer[" + std::to_string(layer) + "]."; }
  std::size_t value_at(Names const& inputs, std::string const& key) const;
  Shape shape_after(Node const& node, Shapes const& values) const;
  Shapes value_shapes(Shape const& x) const;
  Plan make_plan() const;

  std::vector<Node> nodes_;
  std::map<std::string, std::size_t> names_{{"z", 0}};
  /// Of each value, for the largest input and for that of the latest run.
  Shapes largest_, latest_;
  double flops_ = 0;
  Plan plan_{};
  std::vector<Buffer<Real<T>>> buffers_;
  Buffer<char> workspace_;
};

}  // namespace shardops::nn
