#include "shardops/ops/siglip/host/terms_simd.hpp"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/siglip/host/terms_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// After highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr double ln2 = 0.693147180559945309417;

/// The Taylor series of 2^x, long enough for the precision of R where |x| <= 1/2.
template <class R>
constexpr auto exp2_series() {
  std::array<R, sizeof(R) == 4 ? 7 : 13> series{};
  double term = 1;
  for (std::size_t power = 0; power < series.size(); ++power) {
    series[power] = static_cast<R>(term);
    term *= ln2 / static_cast<double>(power + 1);
  }
  return series;
}

/// 2^x for x <= 0, in half the instructions of a general exp. What would be subnormal, and so slow, is 0.
template <class D>
HWY_INLINE hn::Vec<D> exp2_of_negative(D d, hn::Vec<D> x) {
  using R = hn::TFromD<D>;
  constexpr int fraction_bits = std::numeric_limits<R>::digits - 1;
  constexpr auto series = exp2_series<R>();
  hn::RebindToUnsigned<D> const bits;
  // Adding this rounds to a whole number, which the sum then holds in its lowest bits.
  auto const rounder = hn::Set(d, static_cast<R>(Index{3} << (fraction_bits - 1)));
  auto const whole = hn::Add(x, rounder);
  auto const rest = hn::Sub(x, hn::Sub(whole, rounder));
  auto value = hn::Set(d, series.back());
  for (std::size_t power = series.size() - 1; power-- > 0;) value = hn::MulAdd(value, rest, hn::Set(d, series[power]));
  auto const scaled = hn::Add(hn::BitCast(bits, value), hn::ShiftLeft<fraction_bits>(hn::BitCast(bits, whole)));
  return hn::IfThenElseZero(hn::Gt(x, hn::Set(d, std::numeric_limits<R>::min_exponent)), hn::BitCast(d, scaled));
}

/// softplus(z) = max(z, 0) + log(1 + e), with e = exp(-|z|). The logarithms of many pairs are taken at once, of the
/// product of their 1 + e. That product is kept less 1, so that the smallest e still count.
template <class R, bool Gradients>
class Accumulator {
  using D = hn::ScalableTag<R>;
  using V = hn::Vec<D>;

 public:
  /// So many factors of up to 2 cannot overflow, and so many roundings do not matter.
  static constexpr Index most_steps = 96;

  HWY_INLINE Accumulator(double scale, double bias)
      : scale_(hn::Set(d, static_cast<R>(scale / ln2))), bias_(hn::Set(d, static_cast<R>(bias / ln2))) {}

  /// Returns the gradients by the logits. `keep` zeroes the lanes that hold no pair.
  template <class Keep>
  HWY_INLINE V add(V dot, Keep const& keep) {
    V const logit = hn::MulAdd(dot, scale_, bias_);  // in units of ln 2
    V const falling = hn::Or(logit, hn::SignBit(d));
    V const e = keep(exp2_of_negative(d, falling));
    twice_positive_ = hn::Add(twice_positive_, keep(hn::Sub(logit, falling)));
    excess_ = hn::Add(excess_, hn::MulAdd(excess_, e, e));
    if constexpr (!Gradients) return e;
    V const one = hn::Set(d, 1);
    V const grad_logit = keep(hn::Div(hn::IfThenElse(hn::Lt(logit, hn::Zero(d)), e, one), hn::Add(one, e)));
    grad_bias_ = hn::Add(grad_bias_, grad_logit);
    grad_scale_ = hn::MulAdd(grad_logit, dot, grad_scale_);
    return grad_logit;
  }

  HWY_INLINE PairSums sums() const {
    V const loss = hn::MulAdd(twice_positive_, hn::Set(d, static_cast<R>(ln2 / 2)), hn::Log1p(d, excess_));
    if constexpr (!Gradients) return {total(loss), 0, 0};
    return {total(loss), total(grad_bias_), total(grad_scale_)};
  }

 private:
  static constexpr D d{};
  static HWY_INLINE double total(V lanes) { return hn::GetLane(hn::SumOfLanes(d, lanes)); }

  V scale_;
  V bias_;
  V twice_positive_ = hn::Zero(d);
  V excess_ = hn::Zero(d);
  V grad_bias_ = hn::Zero(d);
  V grad_scale_ = hn::Zero(d);
};

template <class R, bool Gradients>
HWY_INLINE void add_span(Accumulator<R, Gradients>& accumulator, R* dots, R* grad_logits, Index count) {
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  Index i = 0;
  for (; i + lanes <= count; i += lanes) {
    auto const grad_logit = accumulator.add(hn::LoadU(d, dots + i), [](auto all) HWY_ATTR { return all; });
    hn::StoreU(hn::Zero(d), d, dots + i);
    if (Gradients) hn::StoreU(grad_logit, d, grad_logits + i);
  }
  if (i == count) return;
  R last[lanes] = {};
  std::copy(dots + i, dots + count, last);
  std::fill(dots + i, dots + count, 0);
  auto const keep = [&](auto some) HWY_ATTR { return hn::IfThenElseZero(hn::FirstN(d, count - i), some); };
  hn::StoreU(accumulator.add(hn::LoadU(d, last), keep), d, last);
  if (Gradients) std::copy_n(last, count - i, grad_logits + i);
}

template <class R, bool Gradients>
PairSums sum_pairs(PairRows<R> const& pairs, double scale, double bias) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  constexpr Index most = Accumulator<R, Gradients>::most_steps * lanes;
  Accumulator<R, Gradients> const empty(scale, bias);
  PairSums sums;
  for (Index j = 0; j < pairs.columns; j += most) {
    Index const columns = lesser(most, pairs.columns - j);
    Index const rows_at_once = most / round_up(columns, lanes);
    for (Index first = 0; first < pairs.rows; first += rows_at_once) {
      Accumulator<R, Gradients> accumulator = empty;
      for (Index i = first; i < lesser(first + rows_at_once, pairs.rows); ++i) {
        add_span(accumulator, pairs.dots + i * pairs.dots_stride + j,
                 Gradients ? pairs.grad_logits + i * pairs.grad_logits_stride + j : nullptr, columns);
      }
      sums += accumulator.sums();
    }
  }
  return sums;
}

}  // namespace

PairSums sum_floats(PairRows<float> const& pairs, double scale, double bias) {
  return (pairs.grad_logits != nullptr ? sum_pairs<float, true> : sum_pairs<float, false>)(pairs, scale, bias);
}

PairSums sum_doubles(PairRows<double> const& pairs, double scale, double bias) {
  return (pairs.grad_logits != nullptr ? sum_pairs<double, true> : sum_pairs<double, false>)(pairs, scale, bias);
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(sum_floats);
HWY_EXPORT(sum_doubles);

PairSums sum_negative_pairs(PairRows<float> const& pairs, double scale, double bias) {
  return HWY_DYNAMIC_DISPATCH(sum_floats)(pairs, scale, bias);
}

PairSums sum_negative_pairs(PairRows<double> const& pairs, double scale, double bias) {
  return HWY_DYNAMIC_DISPATCH(sum_doubles)(pairs, scale, bias);
}

}  // namespace shardops::simd
#endif
