#pragma once

#include <memory>
#include <string>

#include "shardops/exec/buffer.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/exec/workspace.hpp"
#include "shardops/ops/conv3d/options.hpp"

namespace shardops {

struct LocalConv3dMemory {
  /// What the plan allocates: its own form of the weights and the bias.
  double plan_bytes = 0;
  /// What its run borrows.
  Index scratch_bytes = 0;
};

/// Conv3d on whole tensors within one rank; nothing here communicates. One plan serves inputs of any batch size and
/// volume, and borrows its scratch memory, so that the layers of a network can share one.
template <class T>
class LocalConv3d {
 public:
  /// The algorithm and its blocks are chosen for `usual_x_shape`. `bias` may be empty. Reads the views in the order of
  /// `space`, and waits for it. Throws InputError.
  LocalConv3d(Space const& space, Shape const& usual_x_shape, In<T, 5> weight, In<Real<T>, 1> bias,
              Conv3dOptions const& options = {});
  /// The same on the default instance.
  LocalConv3d(Shape const& usual_x_shape, In<T, 5> weight, In<Real<T>, 1> bias, Conv3dOptions const& options = {})
      : LocalConv3d(Space(), usual_x_shape, weight, bias, options) {}
  LocalConv3d(LocalConv3d&& other) noexcept;
  LocalConv3d& operator=(LocalConv3d&& other) noexcept;
  ~LocalConv3d();

  Index scratch_bytes() const;

  /// Replaces the weights, which keep their shape, and the bias, in the order of `space` and without allocating.
  void set_weights(Space const& space, In<T, 5> weight, In<Real<T>, 1> bias);

  /// y has the conv3d_output_shape of x, and does not overlap it. `scratch` has at least scratch_bytes(). Calls from
  /// several tasks of a host_for may run at once, each with a scratch of its own. Throws InputError.
  void run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y, Buffer<char> const& scratch) const;
  /// The same in a workspace that has scratch_bytes() left.
  void run(Space const& space, In<T, 5> x, Out<Real<T>, 5> y, Workspace workspace) const;

  std::string algorithm() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// What a LocalConv3d with operands of type `operand` would need, without making one. Throws InputError as it would.
LocalConv3dMemory local_conv3d_memory(Shape const& usual_x_shape, Shape const& weight_shape, Element operand,
                                      Conv3dOptions const& options);

}  // namespace shardops
