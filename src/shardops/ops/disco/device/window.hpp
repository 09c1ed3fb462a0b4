#pragma once

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/ops/disco/device/correlate.hpp"
#include "shardops/ops/disco/device/fourier.hpp"
#include "shardops/ops/disco/device/window_layout.hpp"

namespace shardops::disco {

/// The base of the kernels that gather a window, and then alternate the filters with batched GEMMs.
template <class T>
class WindowKernel : public DiscoKernel<T> {
 public:
  void set_psi(Space const& space, PsiRows const& psi, Arcs const& arcs) override;
  void set_weights(Space const& space, In<T, 3> weight) override;
  void share_weights(DiscoKernel<T> const& keeper) override {
    weight_ = static_cast<WindowKernel const&>(keeper).weight_;
  }
  void run(Space const& space, Operands<T> const& operands, Workspace workspace, Progress& progress) const override;
  std::string method() const override;

 protected:
  using R = Real<T>;

  WindowKernel(Problem const& problem, WindowLayout const& layout);
  static KernelMemory memory_with(Problem const& problem, WindowLayout const& layout);

  /// Adds the part of `window` [the planes of `pass`, points] to y, or to `bias` if that is not empty.
  virtual void convolve(Space const& space, Pass const& pass, In<T, 2> window, In<R, 2> bias,
                        Operands<T> const& operands, Temporaries<T> const& temporaries, Progress& progress) const = 0;

  /// For the band that begins at this output row, counted from the rank's first.
  TapLists<R> taps_of(Index first_row) const;
  /// One product for each of `slabs`, in as few batches as the groups allow. `product` is that of the first slab but
  /// with the weights of group 0, and the steps lead to the next slab's b and c. Only a thin one takes a bias.
  void multiply(Space const& space, Range slabs, Product<T, R> const& product, Index b_step, Index c_step,
                In<R, 2> bias = {}, Activation activation = Activation::none) const;
  /// What `convolve` applies to y after this pass: nothing, unless its values are then complete.
  Activation activation_after(Pass const& pass) const {
    bool const completes = pass.channels.end == problem_.geometry.group_channels() && layout_.totals == 0;
    return completes ? problem_.options.activation : Activation::none;
  }

  Problem problem_;
  WindowLayout layout_;
  /// [O, C / groups, K], or where the window is mixed [O, K, C / groups].
  Buffer<T> weight_;
  FourierRows<R> fourier_;

 private:
  Buffer<R> totals_;
  Buffer<Run> runs_;
  Buffer<CorrelationTask> tasks_;
  /// Where each band's tasks begin, and the last's end.
  std::vector<Index> first_tasks_;
  Buffer<Index> offsets_;
  Buffer<R> factors_;
};

}  // namespace shardops::disco
