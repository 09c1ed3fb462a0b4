#pragma once

// What a kernel of the SigLIP loss is given and must do, and the list of them.

#include "shardops/core/heartbeat.hpp"
#include "shardops/exec/kernel_list.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/ops/siglip/options.hpp"
#include "shardops/ops/siglip/pair_term.hpp"

namespace shardops::siglip {

struct Problem {
  SiglipLossOptions options;
  Element operand = Element::float32;
  Index features = 0;
  int ranks = 1;
  /// This rank's images. A run has at most as many.
  Index rows = 0;
  /// The most that any rank has. A run has at most `most_rows + 1` texts.
  Index most_rows = 0;

  bool has_scales() const { return options.normalize && operand == Element::bfloat16; }

  /// The shares of `workspace_bytes` for text in transit, and for the kernel.
  Index ring_budget() const { return options.workspace_bytes / 5 * 2; }
  Index kernel_budget() const { return options.workspace_bytes - ring_budget(); }
};

/// Every pair of some images and some texts. All views are [rows, features], but gradients that are not wanted are
/// [0, 0].
template <class T>
struct Pairs {
  In<T, 2> image;
  In<T, 2> text;
  Out<Real<T>, 2> grad_image;
  Out<Real<T>, 2> grad_text;
  /// Image i matches text i + diagonal, if there is such a text.
  Index diagonal;
  /// Empty, or for bfloat16 with `normalize` what gives each row unit length, as a unit row would be rounded again. A
  /// pair's dot product, and then its gradient by the logit, are multiplied by both its rows' scales.
  In<Real<T>, 1> image_scales{};
  In<Real<T>, 1> text_scales{};
  /// Only for a kernel that `can_overwrite`: the gradients hold nothing yet, not even zeros. A part is not told.
  bool overwrite = false;

  Index images() const { return side(image, 0); }
  Index texts() const { return side(text, 0); }
  bool has_gradients() const { return side(grad_image, 1) > 0; }
  bool has_scales() const { return image_scales.size() > 0 && text_scales.size() > 0; }

  Pairs part(Range rows, Range columns) const {
    Pairs result{rows_of(image, rows), rows_of(text, columns), rows_of(grad_image, rows), rows_of(grad_text, columns),
                 diagonal + rows.begin - columns.begin};
    if (!has_scales()) return result;
    result.image_scales = Kokkos::subview(image_scales, span(rows));
    result.text_scales = Kokkos::subview(text_scales, span(columns));
    return result;
  }
};

/// The largest absolute values of image and of text, on any rank.
struct Magnitudes {
  double image = 1;
  double text = 1;
};

/// The arithmetic on one rank.
template <class T>
class SiglipKernel : public KernelBase<Problem> {
 public:
  /// Forgets the sums so far.
  virtual void begin(Space const& space) = 0;
  /// Adds all pairs to the sums, in the order of `space`. For each that does not match, it adds its gradient by the
  /// logit times one row to the other's gradient; the plan does the rest. Advances `progress` by images times texts.
  virtual void run(Space const& space, Pairs<T> const& pairs, Logits const& logits, Workspace workspace,
                   Progress& progress) = 0;
  /// Waits for `space`.
  virtual PairSums sums(Space const& space) = 0;

  /// Whether it obeys `Pairs::overwrite`, which saves clearing the gradients and reading them.
  virtual bool can_overwrite() const { return false; }

  // For a `team` kernel that takes float32 through a type of less range.

  /// Comes before `begin`. With `needs_full_range`, `lost_tiny_terms` must not be the outcome.
  virtual void expect(Magnitudes const& /*largest*/, bool /*needs_full_range*/) {}
  /// Comes after `sums`: whether the gradients by the logits were too small for that type. The plan then runs again.
  virtual bool lost_tiny_terms() const { return false; }
};

using Entry = KernelEntry<Problem, SiglipKernel>;
SHARDOPS_KERNEL_LIST(host_bfloat16, host_panels, host_tiles, device_tensor_cores, device_tiles)

}  // namespace shardops::siglip
