#include "shardops/ops/siglip/siglip_loss.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/ops/siglip/device/gradients.hpp"
#include "shardops/ops/siglip/dist/ring_exchange.hpp"

namespace shardops {
namespace {

/// The normalised copy of one input.
template <class T>
struct UnitRows {
  Buffer<T> values;
  Buffer<double> lengths;
};

}  // namespace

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

    Progress progress(problem_.rows * all_rows_);
    siglip::Pairs<T> const own{operand(space, image, unit_image_), operand(space, text, unit_text_),
                               cleared(space, grad_image), cleared(space, grad_text), 0};
    siglip::Logits const logits{scale, bias, scale / static_cast<double>(all_rows_)};
    kernel_->begin(space);
    ring_->run(space, own, [&](siglip::Pairs<T> const& pairs) {
      kernel_->run(space, pairs, logits, Workspace(workspace_), progress);
    });
    if (problem_.options.normalize && problem_.options.gradients) {
      siglip::normalize_backward<T>(space, entry_->form, image, view_of(unit_image_.lengths), own.grad_image);
      siglip::normalize_backward<T>(space, entry_->form, text, view_of(unit_text_.lengths), own.grad_text);
    }
    space.fence();
    return result_of(kernel_->sums(space), scale);
  }

  std::string algorithm() const { return "two-way ring; " + entry_->describe(*kernel_); }

 private:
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
    if (!problem_.options.normalize) return;
    for (UnitRows<T>* const unit : {&unit_image_, &unit_text_}) {
      *unit = {{"shardops::siglip::unit_rows", problem_.rows * problem_.features},
               {"shardops::siglip::lengths", problem_.rows}};
    }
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

  In<T, 2> operand(Space const& space, In<T, 2> view, UnitRows<T> const& unit) const {
    auto const rows = view_of(view.data(), problem_.rows, problem_.features);
    if (!problem_.options.normalize) return rows;
    auto const units = view_of(unit.values, problem_.rows, problem_.features);
    unit_rows<T>(space, entry_->form, rows, units, view_of(unit.lengths));
    return units;
  }

  Out<R, 2> cleared(Space const& space, Out<R, 2> gradient) const {
    if (!problem_.options.gradients) return {};
    zero_bytes(space, gradient.data(), problem_.rows * problem_.features * Index{sizeof(R)});
    return view_of(gradient.data(), problem_.rows, problem_.features);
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
    if (siglip::is_representable(result.loss, problem_.operand) &&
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
  UnitRows<T> unit_image_;
  UnitRows<T> unit_text_;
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
