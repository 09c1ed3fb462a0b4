#pragma once

// What the device kernels share.

#include "shardops/exec/copy.hpp"
#include "shardops/exec/team.hpp"
#include "shardops/ops/conv3d/kernel.hpp"

namespace shardops::conv3d {

/// [channel, batch, T, H, W], counted from the first position of the patch.
inline Grid<5> grid_over(Index channels, Patch const& patch) {
  return grid(channels, patch.batch.size(), patch.sides[0].size(), patch.sides[1].size(), patch.sides[2].size());
}

/// The weights as they were given.
template <class T>
class PlainWeights {
 public:
  explicit PlainWeights(Geometry const& geometry)
      : buffer_("shardops::conv3d::weights", geometry.weights()),
        view_(shaped_view<5>(buffer_.data(), geometry.weight_shape())) {}

  static double bytes(Geometry const& geometry) { return real(geometry.weights()) * sizeof(T); }

  void set(Space const& space, In<T, 5> weight) {
    copy_bytes(space, buffer_.data(), weight.data(), buffer_.size() * Index{sizeof(T)});
  }
  In<T, 5> view() const { return view_; }

 private:
  Buffer<T> buffer_;
  Out<T, 5> view_;
};

/// One value of y, by one thread. Short runs of terms are added up in float64.
template <class T>
KOKKOS_FUNCTION Real<T> direct_sum(Operands<T> const& operands, In<T, 5> const& weight, Index output,
                                   Position const& p) {
  using R = Real<T>;
  constexpr int run_length = 128;
  Index const first_channel = output / operands.geometry.outputs * operands.geometry.inputs;
  double total = operands.bias(output);
  R run = 0;
  int terms = 0;
  for (Index c = 0; c < operands.geometry.inputs; ++c) {
    operands.for_each_tap(first_channel + c, p, [&](Index t, Index h, Index w, R value) {
      run += static_cast<R>(weight(output, c, t, h, w)) * value;
      if (++terms < run_length) return;
      total += run;
      run = 0;
      terms = 0;
    });
  }
  return activated(operands.activation, static_cast<R>(total + run));
}

/// y = activation(sums + bias), at the positions of `patch`. `sums` is [channel, batch, T, H, W] of those positions.
template <class R>
void store_with_bias(Space const& space, In<R, 5> sums, In<R, 1> bias, Activation activation, Patch const& patch,
                     Subtensor<R> const& y) {
  for_each(
      space, "shardops::conv3d::store", grid_of(sums),
      KOKKOS_LAMBDA(Index channel, Index b, Index t, Index h, Index w) {
        y(channel, position_in(patch, b, t, h, w)) = activated(activation, sums(channel, b, t, h, w) + bias(channel));
      });
}

/// The workspace of a kernel whose `Views(problem, extent, workspace)` takes it for a piece of that extent.
template <class Views>
Index workspace_for(Problem const& problem, Extent const& piece) {
  return Workspace::bytes_for([&](Workspace& workspace) { return Views(problem, piece, workspace); });
}

/// The largest piece of outputs whose views fit the problem's limit.
template <class Views>
Extent largest_piece(Problem const& problem) {
  return shrink(problem.extent,
                [&](Extent const& piece) { return workspace_for<Views>(problem, piece) <= problem.workspace_limit(); });
}

/// For a kernel without a workspace: the largest piece of so many terms. Short launches let a signal be noticed.
inline Extent piece_of_terms(Problem const& problem, double terms_on_gpu) {
  return shrink(problem.extent, [&](Extent const& piece) {
    return positions_in(piece) * real(problem.geometry.weights()) <= (memory_is_host ? 1e8 : terms_on_gpu);
  });
}

/// Calls `compute` with the operands of each piece of their patch.
template <class T, class Compute>
void for_each_piece(Operands<T> operands, Extent const& largest, Progress& progress, Compute const& compute) {
  Tiling const pieces(operands.patch, largest);
  for (Index i = 0; i < pieces.count(); ++i) {
    operands.patch = pieces[i];
    compute(operands);
    progress.advance(operands.patch.size() * side(operands.bias, 0));
  }
}

}  // namespace shardops::conv3d
