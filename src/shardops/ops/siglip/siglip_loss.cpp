#include "shardops/ops/siglip/siglip_loss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/siglip/device/partial_sums.hpp"
#include "shardops/ops/siglip/dist/ring_exchange.hpp"

namespace shardops {

template <class T>
class SiglipLoss<T>::Impl {
  using R = Real<T>;

 public:
  Impl(Space const& space, Comm const& comm, Index rows, Index features, SiglipLossOptions const& options)
      : comm_(comm) {
    comm.require_same("the size of the operands' type", std::vector<Index>{sizeof(T)});
    comm.require_same("features", std::vector<Index>{features});
    comm.require_same("normalize", std::vector<Index>{options.normalize});
    comm.require_same("gradients", std::vector<Index>{options.gradients});
    comm.require_same("workspace_bytes", std::vector<Index>{options.workspace_bytes});
    std::vector<Index> const counts = comm.all_gather(rows);
    problem_ = {options, element_of<T>(), features, comm.size(), rows, *std::max_element(counts.begin(), counts.end())};
    comm.agree([&] { siglip::require_valid(problem_); });
    comm.agree([&] { allocate(space, counts); });
  }

  SiglipLossResult run(Space const& space, In<T, 2> image, In<T, 2> text, double scale, double bias,
                       Out<R, 2> grad_image, Out<R, 2> grad_text) {
    Region const region("shardops::siglip_loss");
    comm_.require_same("logit_scale", scale);
    comm_.require_same("logit_bias", bias);
    comm_.agree([&] {
      siglip::require_representable("logit_scale", scale, problem_.operand);
      siglip::require_representable("logit_bias", bias, problem_.operand);
      check_gradient("grad_image", grad_image);
      check_gradient("grad_text", grad_text);
      check_features(space, "image", image);
      check_features(space, "text", text);
    });

    Operand const images = operand(space, image, unit_image_);
    Operand const texts = operand(space, text, unit_text_);
    siglip::Pairs<T> own{images.rows, texts.rows, cleared(space, grad_image), cleared(space, grad_text), 0};
    own.image_scales = scales_of(space, own.image, image_scales_);
    siglip::PairSums sums = sum_pairs(space, own, {scale / images.factor / texts.factor, bias});
    sums.grad_scale = sums.grad_scale / images.factor / texts.factor;
    SiglipLossResult const result = result_of(sums, scale);
    if (!problem_.options.gradients) return result;

    own.text_scales = scales_of(space, own.text, text_scales_);
    if (problem_.options.normalize) {
      own.image = own_rows(image.data());
      own.text = own_rows(text.data());
    }
    siglip::finish_gradients(
        space, entry_->form, own,
        {{scale, bias}, static_cast<double>(all_rows_), problem_.options.normalize, images.factor, texts.factor});
    comm_.agree([&] {
      check_overflow(space, "image", own.grad_image);
      check_overflow(space, "text", own.grad_text);
      space.fence();
    });
    return result;
  }

  std::string algorithm() const { return "two-way ring; " + entry_->describe(*kernel_); }

 private:
  /// An input as the kernels see it: normalised, or multiplied by `factor`.
  struct Operand {
    In<T, 2> rows;
    double factor = 1;
    Buffer<T> copy{};
  };

  void allocate(Space const& space, std::vector<Index> const& counts) {
    std::vector<Range> const shards = ranges_of(counts);
    first_row_ = shards[comm_.rank()].begin;
    all_rows_ = shards.back().end;
    checked_product(problem_.rows, all_rows_);
    entry_ = &siglip::kernels().choose(problem_);
    kernel_ = entry_->make<T>(space, problem_);
    space.fence();
    workspace_ = {"shardops::siglip::workspace", entry_->memory(problem_).workspace_bytes};
    ring_.emplace(comm_, problem_, counts);
    Index const values = problem_.options.normalize ? problem_.rows * problem_.features : 0;
    unit_image_ = {"shardops::siglip::unit_rows", values};
    unit_text_ = {"shardops::siglip::unit_rows", values};
    partial_sums_ = {"shardops::siglip::partial_sums",
                     2 * siglip::partial_sum_rows(problem_, all_rows_) * problem_.features};
    if (!problem_.has_scales()) return;
    image_scales_ = {"shardops::siglip::scales", problem_.rows};
    text_scales_ = {"shardops::siglip::scales", problem_.most_rows + 1};
  }

  template <class Value>
  Out<Value, 2> own_rows(Value* data) const {
    return view_of(data, problem_.rows, problem_.features);
  }

  /// A rank without rows may give any empty view.
  template <class View>
  void check_shape(char const* key, View const& view) const {
    if (problem_.rows > 0 || view.size() > 0) require_shape(key, view, {problem_.rows, problem_.features});
  }

  void check_features(Space const& space, char const* key, In<T, 2> view) const {
    check_shape(key, view);
    if (problem_.rows > 0) require_finite<T>(space, entry_->form, key, view, first_row_);
  }

  void check_gradient(char const* key, Out<R, 2> view) const {
    if (problem_.options.gradients) return check_shape(key, view);
    if (view.size() > 0) throw InputError(key, fmt::format("{} needs a plan made with gradients = true", key));
  }

  void check_overflow(Space const& space, char const* key, In<R, 2> gradient) const {
    Index const row = first_non_finite_row<R>(space, entry_->form, gradient);
    if (row == problem_.rows) return;
    throw InputError(
        key,
        fmt::format("the gradient of {} overflows {} in row {}: {}", key, name_of(element_of<R>()), first_row_ + row,
                    problem_.options.normalize ? "with normalize it grows as 1 / the row's length, so scale the row up"
                                               : "scale down logit_scale or the other input"));
  }

  /// Collective.
  Operand operand(Space const& space, In<T, 2> view, Buffer<T> const& units) const {
    Operand result{own_rows(view.data())};
    if (problem_.options.normalize) {
      unit_rows<T>(space, entry_->form, result.rows, own_rows(units.data()));
      return {own_rows(units.data())};
    }
    if (!problem_.options.gradients) return result;
    result.factor =
        siglip::range_factor(comm_.max(siglip::largest_magnitude<T>(space, result.rows)), all_rows_, problem_.operand);
    if (result.factor == 1) return result;
    comm_.agree([&] { result.copy = {"shardops::siglip::scaled_rows", problem_.rows * problem_.features}; });
    siglip::scale_rows<T>(space, result.rows, result.factor, own_rows(result.copy.data()));
    result.rows = own_rows(result.copy.data());
    return result;
  }

  In<R, 1> scales_of(Space const& space, In<T, 2> rows, Buffer<R> const& scales) const {
    if (!problem_.has_scales()) return {};
    inverse_lengths<T>(space, entry_->form, rows, view_of(scales, side(rows, 0)));
    return view_of(scales, side(rows, 0));
  }

  /// Collective. Over this rank's images and all text.
  siglip::PairSums sum_pairs(Space const& space, siglip::Pairs<T> const& own, siglip::Logits const& logits) {
    Progress progress(problem_.rows * all_rows_);
    auto const partial = view_of(partial_sums_, 2, siglip::partial_sum_rows(problem_, all_rows_), problem_.features);
    kernel_->begin(space);
    ring_->run(space, own, [&](siglip::Pairs<T> pairs) {
      pairs.image_scales = own.image_scales;
      pairs.text_scales = scales_of(space, pairs.text, text_scales_);
      siglip::with_partial_sums<T>(space, pairs, partial, [&](siglip::Pairs<T> const& block) {
        kernel_->run(space, block, logits, Workspace(workspace_), progress);
      });
    });
    return kernel_->sums(space);
  }

  Out<R, 2> cleared(Space const& space, Out<R, 2> gradient) const {
    if (!problem_.options.gradients) return {};
    zero_bytes(space, gradient.data(), problem_.rows * problem_.features * Index{sizeof(R)});
    return own_rows(gradient.data());
  }

  SiglipLossResult result_of(siglip::PairSums const& own, double scale) const {
    siglip::PairSums total;
    for (siglip::PairSums const& each : comm_.all_gather(own)) total += each;
    auto const count = static_cast<double>(all_rows_);
    SiglipLossResult result{total.loss / count, problem_.rows > 0 ? own.loss / static_cast<double>(problem_.rows) : 0};
    if (problem_.options.gradients) {
      result.grad_scale = total.grad_scale / count;
      result.grad_bias = total.grad_bias / count;
    }
    if (siglip::is_representable(greater(result.loss, comm_.max(result.rank_loss)), problem_.operand) &&
        siglip::is_representable(result.grad_scale, problem_.operand))
      return result;
    throw InputError("logit_scale",
                     fmt::format("logit_scale = {} times the dot products of image and text overflows {}: scale them "
                                 "down, or set normalize = true",
                                 scale, name_of(element_of<R>())));
  }

  Comm comm_;
  siglip::Problem problem_;
  Index first_row_ = 0;
  Index all_rows_ = 0;
  siglip::Entry const* entry_ = nullptr;
  std::unique_ptr<siglip::SiglipKernel<T>> kernel_;
  Buffer<char> workspace_;
  std::optional<siglip::RingExchange<T>> ring_;
  Buffer<T> unit_image_;
  Buffer<T> unit_text_;
  Buffer<R> image_scales_;
  /// Of whichever text is at hand.
  Buffer<R> text_scales_;
  Buffer<R> partial_sums_;
};

template <class T>
SiglipLoss<T>::SiglipLoss(Comm const& comm, Index rows, Index features, SiglipLossOptions const& options)
    : SiglipLoss(Space(), comm, rows, features, options) {}

template <class T>
SiglipLoss<T>::SiglipLoss(Space const& space, Comm const& comm, Index rows, Index features,
                          SiglipLossOptions const& options)
    : impl_(std::make_unique<Impl>(space, comm, rows, features, options)) {}

template <class T>
SiglipLoss<T>::SiglipLoss(SiglipLoss&& other) noexcept = default;
template <class T>
SiglipLoss<T>& SiglipLoss<T>::operator=(SiglipLoss&& other) noexcept = default;
template <class T>
SiglipLoss<T>::~SiglipLoss() = default;

template <class T>
SiglipLossResult SiglipLoss<T>::run(Space const& space, In<T, 2> image, In<T, 2> text, double logit_scale,
                                    double logit_bias, Out<Real<T>, 2> grad_image, Out<Real<T>, 2> grad_text) {
  return impl_->run(space, image, text, logit_scale, logit_bias, grad_image, grad_text);
}

template <class T>
std::string SiglipLoss<T>::algorithm() const {
  return impl_->algorithm();
}

template class SiglipLoss<float>;
template class SiglipLoss<double>;
template class SiglipLoss<bfloat16>;

}  // namespace shardops
