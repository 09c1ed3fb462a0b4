#pragma once

#include <memory>
#include <string>

#include "shardops/comm/comm.hpp"
#include "shardops/exec/space.hpp"
#include "shardops/ops/siglip/options.hpp"

namespace shardops {

/// All but those named `rank_` are the same on every rank.
struct SiglipLossResult {
  /// The sum over all N by N pairs, over N.
  double loss = 0;
  /// The sum over the pairs of this rank's images, over their count; 0 for none.
  double rank_loss = 0;
  /// Of `loss`; 0 without `gradients`.
  double grad_scale = 0;
  double grad_bias = 0;
  /// The shares of those two that come from this rank's images.
  double rank_grad_scale = 0;
  double rank_grad_bias = 0;
};

/// The sigmoid loss of N matching rows of image and text features, which are spread over `comm` in rank order. Image i
/// and text j cost softplus(-y (logit_scale <image_i, text_j> + logit_bias)), with y = 1 if i = j and else -1.
/// T is float, double or bfloat16.
template <class T>
class SiglipLoss {
 public:
  /// Collective. This rank has `rows` of the N, perhaps none. Checks the sizes on every rank and allocates all
  /// workspace.
  SiglipLoss(Comm const& comm, Index rows, Index features, SiglipLossOptions const& options = {});
  /// The same, set up in the order of `space`, which it waits for.
  SiglipLoss(Space const& space, Comm const& comm, Index rows, Index features, SiglipLossOptions const& options = {});
  SiglipLoss(SiglipLoss&& other) noexcept;
  SiglipLoss& operator=(SiglipLoss&& other) noexcept;
  ~SiglipLoss();

  /// Collective, with the same scale and bias on every rank. Waits for `space`. All views are this rank's
  /// [rows, features]. With `gradients`, the last two are overwritten with the gradients of `loss`, and must overlap no
  /// other view; without, leave them out. Values that are not finite, and results that would not be, are
  /// refused with an InputError on every rank.
  SiglipLossResult run(Space const& space, In<T, 2> image, In<T, 2> text, double logit_scale, double logit_bias = 0,
                       Out<Real<T>, 2> grad_image = {}, Out<Real<T>, 2> grad_text = {});

  /// Collective. In later runs, what this rank's images add to the grad_text of all ranks is multiplied by `weight`,
  /// which may differ among the ranks. All other results stay as they are, and need only be scaled to match.
  void weigh_text_gradient(double weight);

  /// What really runs.
  std::string algorithm() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shardops
