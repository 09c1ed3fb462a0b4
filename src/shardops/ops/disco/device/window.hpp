#pragma once

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/disco/device/correlate.hpp"
#include "shardops/ops/disco/kernel.hpp"

namespace shardops::disco {

/// The window is a working copy of some planes of x, each with the arcs of all its rows end to end.
struct WindowLayout {
  WindowLayout(Problem const& problem, Index most_planes);

  /// Of one plane.
  Index points;
  /// The largest of the parts of a pass that it holds in turn.
  Pass pass;
  /// What that leaves of the workspace's limit.
  Index spare_bytes;
  /// The size of the totals of a slab of y, or 0 where it takes few parts.
  Index totals;
  /// Whether the taps read the K mixtures of a plane and add up all filters, or else how many filters share a list.
  bool mixed = false;
  int block_filters = 1;

  Index blocks(Geometry const& geometry) const { return mixed ? 1 : ceil_div(geometry.filters, block_filters); }
};

/// The base of the kernels that gather a window, and then alternate a correlation with batched GEMMs.
template <class T>
class WindowKernel : public DiscoKernel<T> {
 public:
  void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) override;
  void set_weights(Space const& space, In<T, 3> weight) override;
  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override;

 protected:
  using R = Real<T>;

  WindowKernel(Problem const& problem, WindowLayout const& layout);
  static KernelMemory memory_with(Problem const& problem, WindowLayout const& layout, Index own_workspace_bytes);

  /// Adds the part of `window` [the planes of `pass`, points] to y.
  virtual void convolve(Space const& space, Pass const& pass, In<T, 2> window, Out<R, 4> y, Workspace workspace,
                        Progress& progress) const = 0;

  /// Output rows count from the rank's first.
  TapLists<R> taps_of(Range rows) const;
  /// One product for each of `slabs`, in as few batches as the groups allow. `product` is that of the first slab but
  /// with the weights of group 0, and the steps lead to the next slab's b and c.
  void multiply(Space const& space, Range slabs, Product<T, R> const& product, Index b_step, Index c_step) const;

  Problem problem_;
  WindowLayout layout_;
  /// [O, C / groups, K], or where the window is mixed [O, K, C / groups].
  Buffer<T> weight_;

 private:
  Buffer<R> totals_;
  Buffer<Run> runs_;
  Buffer<Range> lists_;
  Buffer<Index> offsets_;
  Buffer<R> factors_;
};

}  // namespace shardops::disco
