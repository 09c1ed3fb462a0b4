#include "shardops/ops/knn/host/integer_rows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "shardops/exec/host.hpp"

namespace shardops::knn {

float IntegerQuery::threshold(float score) const {
  // A row that scores a little less may be rounded to a tie.
  auto const lowered = [](double value) {
    return value - std::abs(value) * 0x1p-22 - std::numeric_limits<float>::min();
  };
  if (std::isinf(score)) return score;
  return static_cast<float>(clamped(lowered((lowered(score) - offset) * gain), -1e37, 1e37));
}

double IntegerRows::bytes(Problem const& problem) {
  return static_cast<double>(problem.rows + simd::rows_per_word) *
         static_cast<double>(round_up(problem.features, 4) + sizeof(simd::RowTerms));
}

template <class T>
IntegerRows::IntegerRows(TrainRows<T> const& train)
    : metric_(train.metric),
      features_(side(train.rows, 1)),
      width_(ceil_div(features_, 4)),
      center_(round_up(features_, simd::rounding_block)),
      direction_(center_.size()),
      signs_(center_.size()),
      quads_("shardops::knn::integers", (side(train.rows, 0) + simd::rows_per_word) * width_),
      terms_("shardops::knn::integer_terms", side(train.rows, 0) + simd::rows_per_word) {
  Index const count = side(train.rows, 0);
  std::fill_n(quads_.data() + count * width_, simd::rows_per_word * width_, 0);
  std::fill_n(terms_.data() + count, simd::rows_per_word, simd::RowTerms{});
  if (count == 0) return;
  std::mt19937 bits;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same in every run
  for (float& sign : signs_) sign = bits() % 2 == 0 ? 1 : -1;
  find_center(train);
  if (metric_ != KnnMetric::cosine) {
    float longest = 0;
    for (Index row = 0; row < count; ++row) longest = std::fmax(longest, train.terms(row));
    if (metric_ == KnnMetric::l2) longest = std::sqrt(longest);
    gain_ = std::ldexp(1.0F, -std::ilogb(greater(longest, 0x1p-60F)));
  }
  constexpr Index task_rows = 1024;
  std::vector<float> scratch(host_workers() * scratch_size(features_));
  host_for("shardops::knn::round_rows", ceil_div(count, task_rows), [&](Index task, int worker) {
    for (Index row = task * task_rows; row < lesser(count, (task + 1) * task_rows); ++row) {
      round_row(train, row, &scratch[worker * scratch_size(features_)]);
    }
  });
}

/// Each feature's median over a sample of rows, which for cosine have unit length.
template <class T>
void IntegerRows::find_center(TrainRows<T> const& train) {
  std::vector<Index> sample;
  for (Index row = 0; row < side(train.rows, 0); row += ceil_div(side(train.rows, 0), 127)) {
    if (!std::isnan(train.terms(row))) sample.push_back(row);
  }
  std::vector<float> values(sample.size());
  double squares = 0;
  for (Index j = 0; j < features_ && !sample.empty(); ++j) {
    std::transform(sample.begin(), sample.end(), values.begin(), [&](Index row) {
      return static_cast<float>(train.rows(row, j)) * (metric_ == KnnMetric::cosine ? train.terms(row) : 1);
    });
    auto const middle = values.begin() + static_cast<Index>(values.size()) / 2;
    std::nth_element(values.begin(), middle, values.end());
    center_[j] = *middle;
    squares += double{*middle} * *middle;
  }
  for (Index j = 0; j < features_ && squares > 0; ++j)
    direction_[j] = static_cast<float>(center_[j] / std::sqrt(squares));
}

template <class T>
void IntegerRows::round_row(TrainRows<T> const& train, Index row, float* scratch) const {
  simd::Quad* const to = quads_.data() + row * width_;
  if (std::isnan(train.terms(row))) {
    std::fill_n(to, width_, 0);
    terms_.data()[row] = {train.terms(row), {}};
    return;
  }
  float* const spare = scratch + center_.size();
  simd::knn_kernels<T>().stage(&train.rows(row, 0), 0, 1, features_, nullptr, spare);
  bool const is_l2 = metric_ == KnnMetric::l2;
  float const along = kernels_.centre(spare, metric_ == KnnMetric::cosine ? train.terms(row) : 1, center_.data(), gain_,
                                      is_l2 ? nullptr : direction_.data(), features_, scratch);
  auto const [unit, length, error] = kernels_.round(scratch, spare, signs_.data(), width_, false, to);
  terms_.data()[row] = {
      unit, {is_l2 ? static_cast<float>(along * (sum_error() - 1)) : along, unit * error, unit * (length + error)}};
}

template <class T>
IntegerQuery IntegerRows::round_query(T const* query, double squares, float* scratch, simd::Quad* to) const {
  bool const is_l2 = metric_ == KnnMetric::l2, is_cosine = metric_ == KnnMetric::cosine;
  double const scale = is_cosine && squares > 0 ? 1 / std::sqrt(squares) : 1;
  auto const value = [&](Index j) { return static_cast<float>(query[j]) * scale; };
  double slope = is_l2 ? 0.5 / gain_ : 0, offset = 0, sizes = 0;
  for (Index j = 0; j < features_ && !is_l2; ++j) {
    slope += value(j) * direction_[j];
    offset += value(j) * center_[j];
    sizes += std::abs(value(j) * center_[j]);
  }
  auto const rest = [&](Index j) { return value(j) - (is_l2 ? center_[j] : slope * direction_[j]); };
  double rest_squares = 0;
  for (Index j = 0; j < features_; ++j) rest_squares += rest(j) * rest(j);
  // What sums in float64 can lose, and for cosine the rounding of a row to unit length.
  offset += is_l2 ? -rest_squares * (1 - 1e-9) : 1e-9 * sizes + (is_cosine ? 4e-7 : 0);

  double const stretch = 1 / std::max({std::sqrt(rest_squares), 0x1p-20 * std::abs(slope), 1e-100});
  std::fill_n(scratch, center_.size(), 0.0F);
  for (Index j = 0; j < features_; ++j) scratch[j] = static_cast<float>(rest(j) * stretch);
  auto const [unit, length, error] = kernels_.round(scratch, scratch + center_.size(), signs_.data(), width_, true, to);
  double const per_unit = stretch / unit;
  slope *= per_unit;
  return {{static_cast<float>(slope), length, static_cast<float>(error + (is_l2 ? 0 : sum_error() * std::abs(slope)))},
          offset,
          per_unit * gain_ / (is_l2 ? 2 : 1)};
}

template IntegerRows::IntegerRows(TrainRows<float> const&);
template IntegerRows::IntegerRows(TrainRows<bfloat16> const&);
template IntegerQuery IntegerRows::round_query(float const*, double, float*, simd::Quad*) const;
template IntegerQuery IntegerRows::round_query(bfloat16 const*, double, float*, simd::Quad*) const;

}  // namespace shardops::knn
