#include "shardops/nn/host/elementwise_simd.hpp"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/nn/host/elementwise_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls `visit(tag, i)` for whole vectors, and then for single lanes.
template <class R, class Visit>
HWY_INLINE void for_each_vector(Index count, Visit const& visit) {
  hn::ScalableTag<R> const d;
  auto const lanes = static_cast<Index>(Lanes(d));
  Index i = 0;
  for (; i + lanes <= count; i += lanes) visit(d, i);
  for (; i < count; ++i) visit(hn::CappedTag<R, 1>(), i);
}

/// The sums of x * unit - centre and of its square.
template <class R>
HWY_INLINE void centred_sums(R const* x, Index count, R unit, R centre, double& sum, double& squares) {
  hn::ScalableTag<R> const d;
  auto const lanes = static_cast<Index>(Lanes(d));
  // Two of each, so that one addition need not wait for the last.
  hn::Vec<decltype(d)> firsts[2] = {Zero(d), Zero(d)};
  hn::Vec<decltype(d)> seconds[2] = {Zero(d), Zero(d)};
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    for (int half = 0; half < 2; ++half) {
      auto const offset = MulSub(LoadU(d, x + i + half * lanes), Set(d, unit), Set(d, centre));
      firsts[half] = Add(firsts[half], offset);
      seconds[half] = MulAdd(offset, offset, seconds[half]);
    }
  }
  sum = GetLane(SumOfLanes(d, Add(firsts[0], firsts[1])));
  squares = GetLane(SumOfLanes(d, Add(seconds[0], seconds[1])));
  for (; i < count; ++i) {
    double const offset = x[i] * unit - centre;
    sum += offset;
    squares += offset * offset;
  }
}

template <class R>
Moments moments(R const* x, Index count, R unit) {
  auto const values = static_cast<double>(count);
  double sum = 0;
  double squares = 0;
  centred_sums(x, count, unit, x[0] * unit, sum, squares);
  auto const centre = static_cast<R>(x[0] * unit + sum / values);
  centred_sums(x, count, unit, centre, sum, squares);
  return {centre, sum / values, greater(squares - sum * (sum / values), 0.0), unit};
}

/// By exp(-|x|), which cannot overflow.
template <class D>
HWY_INLINE hn::Vec<D> silu_of(D d, hn::Vec<D> x) {
  auto const small = hn::Exp(d, Max(Neg(Abs(x)), Set(d, -1001)));
  return Div(IfThenElse(Lt(x, Zero(d)), Mul(x, small), x), Add(small, Set(d, 1)));
}

template <class R>
void affine(R const* x, Index count, Affine<R> map, bool silu, R* y) {
  bool const has_gain = map.gain != 1 || map.bias != 0;
  for_each_vector<R>(count, [=](auto d, Index i) HWY_ATTR {
    auto const centred = MulSub(LoadU(d, x + i), Set(d, map.unit), Set(d, map.centre));
    auto value = MulAdd(centred, Set(d, map.scale), Set(d, map.shift));
    if (has_gain) value = MulAdd(value, Set(d, map.gain), Set(d, map.bias));
    StoreU(silu ? silu_of(d, value) : value, d, y + i);
  });
}

template <class R>
void add(R const* a, R const* b, Index count, R* y) {
  for_each_vector<R>(count, [=](auto d, Index i) HWY_ATTR { StoreU(Add(LoadU(d, a + i), LoadU(d, b + i)), d, y + i); });
}

template <class R>
void repeat(R const* x, Index count, Index times, R* y) {
  if (times == 2) {
    for_each_vector<R>(count, [=](auto d, Index i) HWY_ATTR {
      auto const values = LoadU(d, x + i);
      StoreInterleaved2(values, values, d, y + 2 * i);
    });
    return;
  }
  for (Index i = 0; i < count; ++i) {
    for (Index copy = 0; copy < times; ++copy) y[i * times + copy] = x[i];
  }
}

template <class R>
LayerKernels<R> kernels() {
  return {moments<R>, affine<R>, add<R>, repeat<R>};
}

}  // namespace

auto layer_tables() { return std::pair(kernels<float>(), kernels<double>()); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(layer_tables);

template <class R>
LayerKernels<R> layer_kernels() {
  return std::get<LayerKernels<R>>(HWY_DYNAMIC_DISPATCH(layer_tables)());
}
template LayerKernels<float> layer_kernels();
template LayerKernels<double> layer_kernels();

}  // namespace shardops::simd
#endif
