#pragma once

#include <memory>
#include <string>
#include <vector>

#include "shardops/exec/workspace.hpp"

namespace shardops::nn {

using Shapes = std::vector<Shape>;
template <class T>
using Inputs = std::vector<In<Real<T>, 5>>;
template <class T>
using Output = Out<Real<T>, 5>;

struct LayerMemory {
  /// What `prepare` allocates and keeps, such as the layer's own form of its weights.
  double held_bytes = 0;
  /// What `run` borrows. All layers of a network share it.
  Index workspace_bytes = 0;
};

template <class T>
class Fusion;

/// One step of a Network. It reads and makes tensors [B, C, T, H, W] of Real<T>; T, the type of its weights, is float,
/// double or bfloat16. Only `prepare` and `run` may read a view or need Kokkos, so that a network can tell its shapes
/// and costs before there are weights. Each list has one item for each of `input_keys`.
template <class T>
class Layer {
 public:
  virtual ~Layer() = default;

  /// What Network::add calls its inputs.
  virtual std::vector<std::string> input_keys() const { return {"input"}; }
  /// Throws InputError for inputs that it cannot take.
  virtual Shape output_shape(Shapes const& x) const = 0;
  /// Enough for smaller inputs too.
  virtual LayerMemory memory(Shapes const& /*largest*/) const { return {}; }
  /// Two for each multiplication of a matrix product or convolution, computed directly.
  virtual double flops(Shapes const& /*x*/) const { return 0; }
  /// Whether `y` may be the memory of an input of the same size.
  virtual bool works_in_place() const { return false; }
  /// Whether each batch item of `y` depends on that item alone, so that tiles may be stacked along B.
  virtual bool keeps_items_apart() const { return false; }
  /// A layer that does this one's work and then that of `next`, its only reader, in one pass; or null.
  virtual std::unique_ptr<Layer> fused_with(Layer const& /*next*/) const { return nullptr; }

  /// The place to build plans and allocate, in the order of `space`.
  virtual void prepare(Space const& /*space*/, Shapes const& /*largest*/) {}
  /// Fills `y`, in the order of `space`.
  virtual void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const = 0;

 protected:
  /// A key with the layer's place in its network, "layer[2].groups". An InputError about it is passed on as it is.
  std::string path(std::string const& key) const { return prefix_ + key; }

 private:
  template <class>
  friend class Network;
  friend class Fusion<T>;

  /// The library's layers may hand their work to the channels-last passes, and are then neither prepared nor run.
  virtual bool joins(Fusion<T>& /*fusion*/) const { return false; }

  std::string prefix_;
};

namespace detail {

/// A layer, and the numbers of the values that it reads and makes.
template <class T>
struct Node {
  std::shared_ptr<Layer<T>> layer;
  std::vector<std::size_t> inputs;
  std::size_t output;
  /// The elements of its largest output.
  Index size;
};

}  // namespace detail

}  // namespace shardops::nn
