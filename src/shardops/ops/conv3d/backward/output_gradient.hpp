#pragma once

#include "shardops/exec/activation/gradient.hpp"
#include "shardops/ops/conv3d/operands.hpp"

namespace shardops::conv3d {

/// The gradient of y before its activation. With an activation it is made a box at a time, and never whole.
template <class T>
struct OutputGradient {
  Subtensor<T const> grad_y;
  /// y before its activation, if there is one.
  Subtensor<Real<T> const> before{};
  Activation activation = Activation::none;
  Kernel form = Kernel::team;

  OutputGradient channels(Range range) const {
    return {grad_y.channels(range), activation == Activation::none ? before : before.channels(range), activation, form};
  }

  /// Writes the positions `patch`, which are all that `to` holds.
  void write(Space const& space, Subtensor<T> const& to, Patch const& patch) const {
    auto const& argument = activation == Activation::none ? before : before.part(patch);
    undo_activation<T>(space, form, activation, argument.view, grad_y.part(patch).view, to.view);
  }

  /// The positions `patch`, in `room` if they have to be made.
  Subtensor<T const> on(Space const& space, Patch const& patch, T* room) const {
    if (activation == Activation::none) return grad_y.part(patch);
    write(space, subtensor(room, side(grad_y.view, 1), patch), patch);
    return subtensor<T const>(room, side(grad_y.view, 1), patch);
  }
};

}  // namespace shardops::conv3d
