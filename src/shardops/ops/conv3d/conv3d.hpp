#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/conv3d/options.hpp"

namespace shardops {

/// Where Conv3d::backward writes. Each has the shape of this rank's own tensor, and is left out if unset. All ranks
/// leave out the same ones.
template <class T>
struct Conv3dGradients {
  std::optional<Out<Real<T>, 5>> x{};
  std::optional<Out<Real<T>, 5>> weight{};
  std::optional<Out<Real<T>, 1>> bias{};
  /// Where ranks hold the same weights, or the same x, but different parts of y, each gets the sum over them all, or
  /// else just its own share of that sum.
  bool sum_over_ranks = true;
  /// With it the call is the forward pass too, and x's halos travel once for both. Under an activation that pass is
  /// needed anyway, and the first call without a y allocates one.
  std::optional<Out<Real<T>, 5>> y{};
};

/// A 3-D convolution of x [B, C, T, H, W] with weight [O, C / groups, kt, kh, kw], spread over the ranks of a Comm.
/// T is float, double or bfloat16. A value that is not finite reaches only the outputs whose stencil holds it.
template <class T>
class Conv3d {
 public:
  /// Collective. `x_shape`, `weight` and `bias` are this rank's, as `partition` describes them; `bias` may be empty.
  /// Checks the sizes on every rank, keeps its own form of the weights and the bias, and allocates all workspace.
  /// Reads the views in the order of `space`, and waits for it.
  Conv3d(Space const& space, Comm const& comm, Conv3dPartition partition, Shape const& x_shape, In<T, 5> weight,
         In<Real<T>, 1> bias, Conv3dOptions const& options = {});
  /// The same on the default instance.
  Conv3d(Comm const& comm, Conv3dPartition partition, Shape const& x_shape, In<T, 5> weight, In<Real<T>, 1> bias,
         Conv3dOptions const& options = {})
      : Conv3d(Space(), comm, partition, x_shape, weight, bias, options) {}
  /// The same for samples that are split among `replicas`, which cover the ranks in order and are the same on all.
  Conv3d(Space const& space, Comm const& comm, std::vector<Conv3dReplica> const& replicas, Shape const& x_shape,
         In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options = {});
  Conv3d(Conv3d&& other) noexcept;
  Conv3d& operator=(Conv3d&& other) noexcept;
  ~Conv3d();

  /// The part of the whole y that this rank gets.
  Box const& output_box() const;

  /// Collective. Replaces the weights and the bias, in the order of `space` and without allocating. They have the
  /// constructor's shapes, or `bias` is empty on every rank for none.
  void set_weights(Space const& space, In<T, 5> weight, In<Real<T>, 1> bias);

  /// Collective. x has `x_shape`, and y the extents of output_box(). They must not overlap.
  void run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y);

  /// Collective, for a plan with `gradients`. The gradients of the sum of grad_y * y, for this x and the latest
  /// weights. grad_y has the extents of output_box(); where all ranks get the whole of y, all give the same grad_y.
  void backward(Space const& space, In<T, 5> x, In<T, 5> grad_y, Conv3dGradients<T> const& gradients);

  /// What runs on this rank.
  std::string algorithm() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shardops
