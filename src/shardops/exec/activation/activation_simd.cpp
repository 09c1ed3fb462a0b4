#include "shardops/exec/activation/activation_simd.hpp"

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/exec/activation/activation_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The normal distribution's tail beyond a is exp(-a^2 / 2) t p(t - 1/2), with t = 4 / (4 + a). These p, highest power
// first, are least-squares fits at Chebyshev nodes. Until the tail underflows, their relative errors are 5e-7 and
// 7e-15.
constexpr float float_tail[] = {-0.0304528797F, -0.0573856663F, 0.057371977F, 0.2418702F,
                                0.373180633F,   0.387129546F,   0.303946575F, 0.188821303F};
constexpr double double_tail[] = {
    -0.0026740281857623527,  0.0034855398390304781, 0.0036638059198047588,  -0.0078119673950343962,
    -0.0024635885009392559,  0.012018930654913622,  0.00072468468229096273, -0.017982124208480773,
    -0.00048819500226428964, 0.029579326742485521,  0.0085340397397818558,  -0.052186156810361137,
    -0.05567507853599532,    0.060321510968815384,  0.24158629958217556,    0.37304371592742408,
    0.38713740074203468,     0.30394832098591873,   0.18882128260393821};

template <class D, class R, std::size_t Terms>
HWY_INLINE hn::Vec<D> polynomial(D d, R const (&coefficients)[Terms], hn::Vec<D> x) {
  auto sum = Set(d, coefficients[0]);
  for (std::size_t i = 1; i < Terms; ++i) sum = MulAdd(sum, x, Set(d, coefficients[i]));
  return sum;
}

/// The activation, or its derivative. Both smooth ones are x times a distribution function, which is found from its
/// tail and so cannot overflow.
template <Activation Kind, bool Slope, class D>
HWY_INLINE hn::Vec<D> activated_lanes(D d, hn::Vec<D> x) {
  auto const is_negative = Lt(x, Zero(d));
  if constexpr (Kind == Activation::relu) {
    return Slope ? IfThenZeroElse(Le(x, Zero(d)), Set(d, 1)) : IfThenZeroElse(is_negative, x);
  } else if constexpr (Kind == Activation::silu) {
    auto const small = hn::Exp(d, Max(Neg(Abs(x)), Set(d, -1001)));
    if constexpr (!Slope) return Div(IfThenElse(is_negative, Mul(x, small), x), Add(small, Set(d, 1)));
    auto const larger = Div(Set(d, 1), Add(small, Set(d, 1)));
    auto const smaller = Mul(small, larger);
    return MulAdd(x, Mul(smaller, larger), IfThenElse(is_negative, smaller, larger));
  } else {
    auto const a = Min(Abs(x), Set(d, 45));
    auto const t = Div(Set(d, 4), Add(a, Set(d, 4)));
    auto const bell = hn::Exp(d, Mul(Mul(a, a), Set(d, -0.5)));
    auto tail = Mul(t, bell);
    if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
      tail = Mul(tail, polynomial(d, float_tail, Sub(t, Set(d, 0.5))));
    } else {
      tail = Mul(tail, polynomial(d, double_tail, Sub(t, Set(d, 0.5))));
    }
    auto const below = IfThenElse(is_negative, tail, Sub(Set(d, 1), tail));
    return Slope ? MulAdd(x, Mul(bell, Set(d, 0.39894228040143267794)), below) : Mul(x, below);
  }
}

/// For a row of at least one vector.
template <Activation Kind, bool Slope, class R>
HWY_NOINLINE void activate_vectors(R* row, Index count) {
  hn::ScalableTag<R> const d;
  auto const lanes = static_cast<Index>(Lanes(d));
  // The last vector may overlap the one before it, so it is read first.
  Index const last = count - lanes;
  auto const last_values = LoadU(d, row + last);
  for (Index i = 0; i < count; i += lanes) {
    StoreU(activated_lanes<Kind, Slope>(d, i < last ? LoadU(d, row + i) : last_values), d, row + lesser(i, last));
  }
}

template <Activation Kind, bool Slope, class R>
void activate_rows(R* values, Index count, Index rows, Index stride) {
  constexpr auto lanes = static_cast<Index>(MaxLanes(hn::ScalableTag<R>()));
  if (count >= lanes) {
    for (Index row = 0; row < rows; ++row) activate_vectors<Kind, Slope>(values + row * stride, count);
    return;
  }
  R padded[lanes] = {};
  for (Index row = 0; row < rows; ++row) {
    std::copy_n(values + row * stride, count, padded);
    activate_vectors<Kind, Slope>(padded, lanes);
    std::copy_n(padded, count, values + row * stride);
  }
}

template <bool Slope, class R>
void activate_by(Activation activation, R* values, Index count, Index rows, Index stride) {
  if (activation == Activation::relu) activate_rows<Activation::relu, Slope>(values, count, rows, stride);
  if (activation == Activation::gelu) activate_rows<Activation::gelu, Slope>(values, count, rows, stride);
  if (activation == Activation::silu) activate_rows<Activation::silu, Slope>(values, count, rows, stride);
}

}  // namespace

void activate_floats(Activation activation, float* values, Index count, Index rows, Index stride) {
  activate_by<false>(activation, values, count, rows, stride);
}

void activate_doubles(Activation activation, double* values, Index count, Index rows, Index stride) {
  activate_by<false>(activation, values, count, rows, stride);
}

auto slope_kernels() { return std::pair(&activate_by<true, float>, &activate_by<true, double>); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(activate_floats);
HWY_EXPORT(activate_doubles);
HWY_EXPORT(slope_kernels);

template <class R>
void activate(Activation activation, R* values, Index count, Index rows, Index stride) {
  if (activation == Activation::none) return;
  if (stride == count) {
    count *= rows;
    rows = 1;
  }
  if constexpr (std::is_same_v<R, float>) {
    HWY_DYNAMIC_DISPATCH(activate_floats)(activation, values, count, rows, stride);
  } else {
    HWY_DYNAMIC_DISPATCH(activate_doubles)(activation, values, count, rows, stride);
  }
}
template <class R>
void differentiate(Activation activation, R* values, Index count) {
  std::get<sizeof(R) == 4 ? 0 : 1>(HWY_DYNAMIC_DISPATCH(slope_kernels)())(activation, values, count, 1, count);
}

template void differentiate(Activation, float*, Index);
template void differentiate(Activation, double*, Index);
template void activate(Activation, float*, Index, Index, Index);
template void activate(Activation, double*, Index, Index, Index);

}  // namespace shardops::simd
#endif
