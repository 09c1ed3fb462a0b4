#pragma once

// The convolution's kernels for GPUs. All pointers are to device memory; `bias` has every channel of y.

#include "shardops/exec/space.hpp"
#include "shardops/ops/conv3d/job.hpp"

namespace shardops::conv3d {

/// Each thread sums one output. For groups with so few outputs that a GEMM would not pay, as in a depthwise layer.
template <class T>
void team_stencil(Space const& space, Job<T> const& job, T const* weight, Real<T> const* bias);

/// Unfolds the job's patch into `scratch`, and multiplies each group by its weights.
template <class T>
void team_unfolded(Space const& space, Job<T> const& job, T const* weight, Real<T> const* bias, char* scratch);

/// F(4, 3) along H and W, with the sum along T left to the GEMMs. `transformed` is [group][point][kt][output][input].
/// An output that comes out not finite is summed again from `weight`, as the transforms spread a NaN over its tile.
template <class T>
void team_winograd(Space const& space, Job<T> const& job, T const* weight, Real<T> const* transformed,
                   Real<T> const* bias, char* scratch);

template <class T>
void team_transform_weights(Space const& space, Geometry const& geometry, T const* weight, Real<T>* transformed);

/// Copies `sums`, which are [channels][the patch's positions], to y, adding the bias.
template <class R>
void team_place(Space const& space, R const* sums, Index channels, Patch const& patch, R const* bias,
                Block<R> const& y);

/// The scratch for a patch of `extent`.
double team_unfolded_bytes(Geometry const& geometry, Extent const& extent, Element operand);
double team_winograd_bytes(Geometry const& geometry, Extent const& extent, Element operand);

}  // namespace shardops::conv3d
