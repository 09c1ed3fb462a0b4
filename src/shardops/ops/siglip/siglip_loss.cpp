#include "shardops/ops/siglip/siglip_loss.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "shardops/exec/copy.hpp"
#include "shardops/exec/require.hpp"
#include "shardops/exec/rows.hpp"
#include "shardops/ops/siglip/dist/schedule.hpp"
#include "shardops/ops/siglip/pair_kernels.hpp"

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
  Impl(Comm const& comm, Index rows, Index features, SiglipLossOptions const& options) : comm_(comm) {
    comm.require_same("the size of the operands' type", std::vector<Index>{sizeof(T)});
    comm.require_same("features", std::vector<Index>{features});
    comm.require_same("normalize", std::vector<Index>{options.normalize});
    comm.require_same("gradients", std::vector<Index>{options.gradients});
    comm.require_same("workspace_bytes", std::vector<Index>{options.workspace_bytes});
    std::vector<Index> const counts = comm.all_gather(rows);
    job_ = {options, element_of<T>(), features, comm.size(), rows, *std::max_element(counts.begin(), counts.end())};
    comm.agree([&] {
      job_.options.kernel = resolve(options.kernel);
      siglip::require_valid(job_);
    });
    comm.agree([&] { allocate(counts); });
  }

  SiglipLossResult run(Space const& space, In<T, 2> image, In<T, 2> text, double scale, double bias,
                       Out<R, 2> grad_image, Out<R, 2> grad_text) {
    Region const region("shardops::siglip_loss");
    comm_.require_same("logit_scale", scale);
    comm_.require_same("logit_bias", bias);
    comm_.agree([&] {
      siglip::require_representable("logit_scale", scale, job_.element);
      siglip::require_representable("logit_bias", bias, job_.element);
      check_gradient("grad_image", grad_image);
      check_gradient("grad_text", grad_text);
      check_features(space, "image", image);
      check_features(space, "text", text);
    });

    Progress progress(job_.rows * all_rows_);
    siglip::Block<T> const own{operand(space, image, unit_image_), operand(space, text, unit_text_),
                               cleared(space, grad_image), cleared(space, grad_text), 0};
    siglip::Logits const logits{scale, bias, scale / static_cast<double>(all_rows_)};
    kernels_->begin(space);
    schedule_->run(space, own, [&](siglip::Block<T> const& block) { kernels_->add(space, block, logits, progress); });
    if (job_.options.normalize && job_.options.gradients) {
      kernels_->undo_normalize(space, matrix_of(image), unit_image_.lengths.data(), own.grad_image);
      kernels_->undo_normalize(space, matrix_of(text), unit_text_.lengths.data(), own.grad_text);
    }
    return result_of(kernels_->sums(space), scale);
  }

  std::string algorithm() const { return fmt::format("two-way ring; {}", kernels_->name()); }

 private:
  void allocate(std::vector<Index> const& counts) {
    std::vector<Range> const shards = ranges_of(counts);
    first_row_ = shards[comm_.rank()].begin;
    all_rows_ = shards.back().end;
    checked_product(job_.rows, all_rows_);
    kernels_ =
        job_.options.kernel == Kernel::team ? siglip::make_team_kernels<T>(job_) : siglip::make_host_kernels<T>(job_);
    schedule_.emplace(comm_, job_, counts);
    if (!job_.options.normalize) return;
    for (UnitRows<T>* const unit : {&unit_image_, &unit_text_}) {
      *unit = {{"shardops::siglip::unit_rows", job_.rows * job_.features}, {"shardops::siglip::lengths", job_.rows}};
    }
  }

  /// A rank without rows may give any empty view.
  template <class View>
  void check_shape(char const* key, View const& view) const {
    if (job_.rows > 0 || view.size() > 0) require_shape(key, view, {job_.rows, job_.features});
  }

  void check_features(Space const& space, char const* key, In<T, 2> view) const {
    check_shape(key, view);
    if (job_.rows > 0) require_finite<T>(space, job_.options.kernel, key, matrix_of(view), first_row_);
  }

  void check_gradient(char const* key, Out<R, 2> view) const {
    if (job_.options.gradients) return check_shape(key, view);
    if (view.size() > 0) throw InputError(key, fmt::format("{} needs a plan made with gradients = true", key));
  }

  Matrix<T const> operand(Space const& space, In<T, 2> view, UnitRows<T> const& unit) const {
    Matrix<T const> const rows(view.data(), job_.rows, job_.features);
    if (!job_.options.normalize) return rows;
    Matrix<T> const units(unit.values.data(), job_.rows, job_.features);
    unit_rows<T>(space, job_.options.kernel, rows, units, unit.lengths.data());
    return units;
  }

  Matrix<R> cleared(Space const& space, Out<R, 2> gradient) const {
    if (!job_.options.gradients) return {};
    zero_bytes(space, gradient.data(), job_.rows * job_.features * Index{sizeof(R)});
    return {gradient.data(), job_.rows, job_.features};
  }

  SiglipLossResult result_of(siglip::PairSums const& own, double scale) const {
    siglip::PairSums total;
    for (siglip::PairSums const& each : comm_.all_gather(own)) total += each;
    auto const count = static_cast<double>(all_rows_);
    SiglipLossResult result{total.loss / count, job_.rows > 0 ? own.loss / static_cast<double>(job_.rows) : 0};
    if (job_.options.gradients) {
      result.grad_scale = total.slope_times_dot / count;
      result.grad_bias = total.slope / count;
    }
    if (siglip::is_representable(result.loss, job_.element) &&
        siglip::is_representable(result.grad_scale, job_.element))
      return result;
    throw InputError("logit_scale",
                     fmt::format("logit_scale = {} times the dot products of image and text overflows {}: scale them "
                                 "down, or set normalize = true",
                                 scale, name_of(element_of<R>())));
  }

  Comm comm_;
  siglip::Job job_;
  Index first_row_ = 0;
  Index all_rows_ = 0;
  std::unique_ptr<siglip::PairKernels<T>> kernels_;
  std::optional<siglip::Schedule<T>> schedule_;
  UnitRows<T> unit_image_;
  UnitRows<T> unit_text_;
};

template <class T>
SiglipLoss<T>::SiglipLoss(Comm const& comm, Index rows, Index features, SiglipLossOptions const& options)
    : impl_(std::make_unique<Impl>(comm, rows, features, options)) {}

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
