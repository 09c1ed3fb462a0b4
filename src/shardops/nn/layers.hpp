#pragma once

// The layers that come with the library. They keep the views that they are given, whose memory must outlive them.

#include <array>
#include <optional>

#include "shardops/nn/layer.hpp"
#include "shardops/ops/conv3d/local_conv3d.hpp"

namespace shardops::nn {

/// As torch.nn.Conv3d. It copies the weights in `prepare`, and rounds its input to T.
template <class T>
class Conv3d final : public Layer<T> {
 public:
  /// `weight` is [O, C / groups, kt, kh, kw], and `bias` [O] or empty.
  explicit Conv3d(In<T, 5> weight, In<Real<T>, 1> bias = {}, Conv3dOptions const& options = {})
      : weight_(weight), bias_(bias), options_(options) {}

  Shape output_shape(Shapes const& x) const override;
  LayerMemory memory(Shapes const& largest) const override;
  double flops(Shapes const& x) const override;
  void prepare(Space const& space, Shapes const& largest) override;
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;
  bool keeps_items_apart() const override { return true; }

 private:
  bool joins(Fusion<T>& fusion) const override;

  In<T, 5> weight_;
  In<Real<T>, 1> bias_;
  Conv3dOptions options_;
  std::optional<LocalConv3d<T>> plan_;
};

/// As torch.nn.GroupNorm. A Silu after it joins its pass.
template <class T>
class GroupNorm final : public Layer<T> {
 public:
  /// `weight` and `bias` are [C] or empty.
  explicit GroupNorm(Index groups, double eps = 1e-6, In<T, 1> weight = {}, In<Real<T>, 1> bias = {},
                     Kernel kernel = Kernel::automatic)
      : groups_(groups), eps_(eps), weight_(weight), bias_(bias), kernel_(kernel) {}

  Shape output_shape(Shapes const& x) const override;
  LayerMemory memory(Shapes const& largest) const override;
  bool works_in_place() const override { return true; }
  std::unique_ptr<Layer<T>> fused_with(Layer<T> const& next) const override;
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;
  bool keeps_items_apart() const override { return true; }

 private:
  bool joins(Fusion<T>& fusion) const override;

  Index groups_;
  double eps_;
  In<T, 1> weight_;
  In<Real<T>, 1> bias_;
  Kernel kernel_;
  bool then_silu_ = false;
};

/// x / (1 + exp(-x)).
template <class T>
class Silu final : public Layer<T> {
 public:
  explicit Silu(Kernel kernel = Kernel::automatic) : kernel_(kernel) {}

  Shape output_shape(Shapes const& x) const override { return x[0]; }
  bool works_in_place() const override { return true; }
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;
  bool keeps_items_apart() const override { return true; }

 private:
  bool joins(Fusion<T>& fusion) const override;

  Kernel kernel_;
};

/// Enlarges T, H and W by the nearest neighbour.
template <class T>
class Upsample final : public Layer<T> {
 public:
  explicit Upsample(std::array<Index, 3> const& factor, Kernel kernel = Kernel::automatic)
      : factor_(factor), kernel_(kernel) {}

  Shape output_shape(Shapes const& x) const override;
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;
  bool keeps_items_apart() const override { return true; }

 private:
  bool joins(Fusion<T>& fusion) const override;

  std::array<Index, 3> factor_;
  Kernel kernel_;
};

/// The sum of its inputs "input" and "other", which have one shape.
template <class T>
class Add final : public Layer<T> {
 public:
  explicit Add(Kernel kernel = Kernel::automatic) : kernel_(kernel) {}

  std::vector<std::string> input_keys() const override { return {"input", "other"}; }
  Shape output_shape(Shapes const& x) const override;
  bool works_in_place() const override { return true; }
  void run(Space const& space, Inputs<T> const& x, Output<T> const& y, Workspace workspace) const override;
  bool keeps_items_apart() const override { return true; }

 private:
  bool joins(Fusion<T>& fusion) const override;

  Kernel kernel_;
};

}  // namespace shardops::nn
