#include "shardops/ops/siglip/siglip_loss.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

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
    entry_ = &siglip::kernels().choose(problem_);
    comm.require_same("kernel", std::vector<Index>{entry_->form == Kernel::team});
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
      check_shape("image", image);
      check_shape("text", text);
    });
    siglip::Pairs<T> given{own_rows(image.data()), own_rows(text.data()), {}, {}, 0};
    if (problem_.options.gradients) {
      given.grad_image = own_rows(grad_image.data());
      given.grad_text = own_rows(grad_text.data());
    }

    Outcome outcome;
    if (checks_afterwards()) {
      if (needs_magnitudes()) search_->start(space, given.image, given.text);
      outcome = evaluate(space, given, {scale, bias}, {}, false);
      if (outcome.is_sound() && (!needs_magnitudes() || is_in_range(magnitudes()))) return outcome.result;
    }
    siglip::Magnitudes const largest = check_values(space, given);
    if (!outcome.lost_tiny_terms) outcome = evaluate(space, given, {scale, bias}, largest, false);
    if (outcome.lost_tiny_terms) outcome = evaluate(space, given, {scale, bias}, largest, true);
    if (!outcome.is_sound()) refuse_overflow(space, given, scale, outcome);
    return outcome.result;
  }

  void weigh_text_gradient(double weight) {
    bool const needs_room = weight != 1 && problem_.options.gradients && unweighted_.size() == 0;
    comm_.agree([&] {
      siglip::require_representable("the weight of the text's gradient", weight, problem_.operand);
      if (needs_room) unweighted_ = {"shardops::siglip::unweighted", (problem_.most_rows + 1) * problem_.features};
    });
    text_weight_ = problem_.options.gradients ? weight : 1;
  }

  std::string algorithm() const { return "two-way ring; " + entry_->describe(*kernel_); }

 private:
  /// An input as the kernels see it: normalised, or multiplied by `factor`.
  struct Operand {
    In<T, 2> rows;
    double factor = 1;
    Buffer<T> copy{};
  };

  /// But for `rank_loss`, the same on every rank.
  struct Outcome {
    SiglipLossResult result;
    bool sums_overflowed = false;
    bool gradient_overflowed = false;
    bool lost_tiny_terms = false;

    bool is_sound() const { return !sums_overflowed && !gradient_overflowed && !lost_tiny_terms; }
  };

  void allocate(Space const& space, std::vector<Index> const& counts) {
    std::vector<Range> const shards = ranges_of(counts);
    first_row_ = shards[comm_.rank()].begin;
    all_rows_ = shards.back().end;
    checked_product(problem_.rows, all_rows_);
    kernel_ = entry_->make<T>(space, problem_);
    space.fence();
    workspace_ = {"shardops::siglip::workspace", entry_->memory(problem_).workspace_bytes};
    ring_.emplace(comm_, problem_, counts);
    Index const values = problem_.options.normalize ? problem_.rows * problem_.features : 0;
    unit_image_ = Buffer<T>("shardops::siglip::unit_rows", values);
    unit_text_ = Buffer<T>("shardops::siglip::unit_rows", values);
    partial_sums_ = {"shardops::siglip::partial_sums",
                     2 * siglip::partial_sum_rows(problem_, all_rows_) * problem_.features};
    search_.emplace();
    overflowed_ = {"shardops::siglip::overflowed", 1, Where::pinned};
    overwrites_ = kernel_->can_overwrite() && problem_.ranks == 1 && partial_sums_.size() == 0;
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
  void refuse_overflow(Space const& space, siglip::Pairs<T> const& given, double scale, Outcome const& outcome) const {
    if (outcome.sums_overflowed) {
      throw InputError("logit_scale",
                       fmt::format("logit_scale = {} times the dot products of image and text overflows {}: scale them "
                                   "down, or set normalize = true",
                                   scale, name_of(element_of<R>())));
    }
    comm_.agree([&] {
      check_overflow(space, "image", given.grad_image);
      check_overflow(space, "text", given.grad_text);
    });
  }

  bool kernel_needs_magnitudes() const {
    return !problem_.options.normalize && std::is_same_v<T, float> && entry_->form == Kernel::team;
  }

  bool needs_magnitudes() const {
    return kernel_needs_magnitudes() || (!problem_.options.normalize && problem_.options.gradients);
  }

  /// A value that is not finite spoils the loss. So a short job on a GPU saves a wait by taking its inputs on trust,
  /// and starts again if they prove bad or out of range.
  bool checks_afterwards() const {
    double const multiplications = static_cast<double>(problem_.most_rows) * static_cast<double>(all_rows_) *
                                   static_cast<double>(problem_.features);
    return entry_->form == Kernel::team && !kernel_needs_magnitudes() && multiplications < 1e12;
  }

  /// Collective.
  siglip::Magnitudes magnitudes() const {
    siglip::Magnitudes largest{0, 0};
    for (siglip::Magnitudes const& each : comm_.all_gather(search_->result())) {
      largest = {greater(largest.image, each.image), greater(largest.text, each.text)};
    }
    return largest;
  }

  double factor_for(double largest) const {
    return problem_.options.gradients ? siglip::range_factor(largest, all_rows_, problem_.operand) : 1;
  }

  bool is_in_range(siglip::Magnitudes const& largest) const {
    return factor_for(largest.image) == 1 && factor_for(largest.text) == 1;
  }

  /// Collective. Refuses values that are not finite, and gives the magnitudes if they are needed.
  siglip::Magnitudes check_values(Space const& space, siglip::Pairs<T> const& given) {
    if (needs_magnitudes()) {
      comm_.agree([&] {
        search_->start(space, given.image, given.text);
        space.fence();
      });
      siglip::Magnitudes const largest = magnitudes();
      if (std::isfinite(largest.image) && std::isfinite(largest.text)) return largest;
    }
    comm_.agree([&] {
      require_finite<T>(space, entry_->form, "image", given.image, first_row_);
      require_finite<T>(space, entry_->form, "text", given.text, first_row_);
    });
    return {};
  }

  /// Collective. All the arithmetic, and one wait at its end.
  Outcome evaluate(Space const& space, siglip::Pairs<T> const& given, siglip::Logits const& logits,
                   siglip::Magnitudes const& largest, bool needs_full_range) {
    Operand const images = operand(space, given.image, factor_for(largest.image), unit_image_);
    Operand const texts = operand(space, given.text, factor_for(largest.text), unit_text_);
    siglip::Pairs<T> own{images.rows, texts.rows, given.grad_image, given.grad_text, 0};
    own.image_scales = scales_of(space, own.image, image_scales_);
    kernel_->expect({largest.image * images.factor, largest.text * texts.factor}, needs_full_range);
    add_pairs(space, own, {logits.scale / images.factor / texts.factor, logits.bias});

    *overflowed_.data() = 0;
    if (problem_.options.gradients) {
      bool const has_own_scales = problem_.has_scales() && problem_.ranks == 1;
      own.text_scales =
          has_own_scales ? In<R, 1>(view_of(text_scales_, problem_.rows)) : scales_of(space, own.text, text_scales_);
      if (problem_.options.normalize) {
        own.image = given.image;
        own.text = given.text;
      }
      siglip::finish_gradients(space, own,
                               {logits, static_cast<double>(all_rows_), problem_.options.normalize, images.factor,
                                texts.factor, text_weight_},
                               view_of(overflowed_));
    }
    siglip::PairSums sums = kernel_->sums(space);
    sums.grad_scale = sums.grad_scale / images.factor / texts.factor;
    return outcome_of(sums);
  }

  /// Collective.
  Operand operand(Space const& space, In<T, 2> rows, double factor, Buffer<T> const& units) const {
    if (problem_.options.normalize) {
      unit_rows<T>(space, entry_->form, rows, own_rows(units.data()));
      return {own_rows(units.data())};
    }
    Operand result{rows, factor};
    if (factor == 1) return result;
    comm_.agree([&] { result.copy = {"shardops::siglip::scaled_rows", problem_.rows * problem_.features}; });
    siglip::scale_rows<T>(space, rows, factor, own_rows(result.copy.data()));
    result.rows = own_rows(result.copy.data());
    return result;
  }

  In<R, 1> scales_of(Space const& space, In<T, 2> rows, Buffer<R> const& scales) const {
    if (!problem_.has_scales()) return {};
    inverse_lengths<T>(space, entry_->form, rows, view_of(scales, side(rows, 0)));
    return view_of(scales, side(rows, 0));
  }

  /// Collective. Of this rank's images and all text.
  void add_pairs(Space const& space, siglip::Pairs<T> const& own, siglip::Logits const& logits) {
    Progress progress(problem_.rows * all_rows_);
    auto const partial = view_of(partial_sums_, 2, siglip::partial_sum_rows(problem_, all_rows_), problem_.features);
    bool const overwrites = overwrites_ && text_weight_ == 1;
    if (!overwrites) clear_gradients(space, own);
    kernel_->begin(space);
    ring_->run(space, own, [&](siglip::Pairs<T> pairs) {
      pairs.image_scales = own.image_scales;
      pairs.text_scales = scales_of(space, pairs.text, text_scales_);
      pairs.overwrite = overwrites;
      Out<R, 2> const grad_text = pairs.grad_text;
      if (text_weight_ != 1) {
        pairs.grad_text = view_of(unweighted_, pairs.texts(), problem_.features);
        zero_bytes(space, unweighted_.data(), static_cast<Index>(pairs.grad_text.size() * sizeof(R)));
      }
      siglip::with_partial_sums<T>(space, pairs, partial, [&](siglip::Pairs<T> const& block) {
        kernel_->run(space, block, logits, Workspace(workspace_), progress);
      });
      if (text_weight_ != 1) siglip::add_rows<R>(space, grad_text, pairs.grad_text, static_cast<R>(text_weight_));
    });
  }

  /// Collective.
  Outcome outcome_of(siglip::PairSums const& own) const {
    struct Report {
      siglip::PairSums sums;
      double rank_loss;
      bool gradient_overflowed;
      bool lost_tiny_terms;
    };
    auto const overflows = [&](double value) { return !siglip::is_representable(value, problem_.operand); };
    double const rank_loss = problem_.rows > 0 ? own.loss / static_cast<double>(problem_.rows) : 0;
    Outcome outcome;
    siglip::PairSums total;
    for (Report const& each :
         comm_.all_gather(Report{own, rank_loss, *overflowed_.data() != 0, kernel_->lost_tiny_terms()})) {
      total += each.sums;
      outcome.sums_overflowed |= overflows(each.rank_loss);
      outcome.gradient_overflowed |= each.gradient_overflowed;
      outcome.lost_tiny_terms |= each.lost_tiny_terms;
    }
    auto const count = static_cast<double>(all_rows_);
    outcome.result = {total.loss / count, rank_loss};
    if (problem_.options.gradients) {
      outcome.result.grad_scale = total.grad_scale / count;
      outcome.result.grad_bias = total.grad_bias / count;
      outcome.result.rank_grad_scale = own.grad_scale / count;
      outcome.result.rank_grad_bias = own.grad_bias / count;
    }
    outcome.sums_overflowed |= overflows(outcome.result.loss) || overflows(outcome.result.grad_scale);
    return outcome;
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
  std::optional<siglip::MagnitudeSearch<T>> search_;
  /// In the host's memory, where the device sets it.
  Buffer<int> overflowed_;
  bool overwrites_ = false;
  double text_weight_ = 1;
  /// What the images add to some texts' gradient, before that weight.
  Buffer<R> unweighted_;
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
void SiglipLoss<T>::weigh_text_gradient(double weight) {
  impl_->weigh_text_gradient(weight);
}

template <class T>
std::string SiglipLoss<T>::algorithm() const {
  return impl_->algorithm();
}

template class SiglipLoss<float>;
template class SiglipLoss<double>;
template class SiglipLoss<bfloat16>;

}  // namespace shardops
