#include "shardops/ops/knn/host/integers_simd.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/knn/host/integers_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Sums = hn::ScalableTag<std::int32_t>;
using Reals = hn::ScalableTag<float>;
constexpr Index lanes = hn::MaxLanes(Sums());
constexpr int tile_rows = HWY_TARGET == HWY_AVX3 ? 12 : 6;

/// In Highway's own type, which may alias, GCC keeps copies of the sums that do not fit the registers.
using Pairs = Pair __attribute__((vector_size(lanes * sizeof(Pair))));
using Floats = float __attribute__((vector_size(sizeof(Pairs))));

/// Adds the two products of each pair. `Fused` is AVX-512 VNNI's one instruction for that, which is no target of its
/// own.
template <bool Fused>
HWY_INLINE Pairs with_products(Pairs sum, Pairs a, Pairs b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (Fused) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else {
    Pairs products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
  }
  return sum;
#else
  auto const low = [](Pairs pairs) HWY_ATTR { return ((pairs & 0xffff) ^ 0x8000) - 0x8000; };
  return sum + low(a) * low(b) + (a >> 16) * (b >> 16);
#endif
}

HWY_INLINE Pairs load_pairs(Pair const* from) {
  Pairs pairs;
  std::memcpy(&pairs, from, sizeof pairs);
  return pairs;
}

HWY_INLINE void store_products(IntegerProduct const& product, Index row, Index query, Pairs sums) {
  Floats units;
  std::memcpy(&units, product.query_units + query, sizeof units);
  Floats const scaled = __builtin_convertvector(sums, Floats) * units * product.row_units[row];
  std::memcpy(product.products + row * product.product_pitch + query, &scaled, sizeof scaled);
}

template <bool Fused, int... Row>
HWY_NOINLINE void multiply_tile(IntegerProduct const& product, Index first_row, Index panel,
                                std::integer_sequence<int, Row...> /*rows*/) {
  constexpr int count = sizeof...(Row);
  if constexpr (count > 1) {
    if (product.row_count - first_row < count)
      return multiply_tile<Fused>(product, first_row, panel, std::make_integer_sequence<int, count - 1>());
  }
  Pairs left_sums[count] = {}, right_sums[count] = {};
  Index const pitch = product.row_pitch;
  Pair const* rows = product.rows + first_row * pitch;
  Pair const* queries = product.queries + panel * product.pairs * 2 * lanes;
  Pair const* const end = rows + product.pairs;
  do {
    Pairs const left = load_pairs(queries), right = load_pairs(queries + lanes);
    Pairs pair;
    ((pair = Pairs{} + rows[Row * pitch], left_sums[Row] = with_products<Fused>(left_sums[Row], pair, left),
      right_sums[Row] = with_products<Fused>(right_sums[Row], pair, right)),
     ...);
    queries += 2 * lanes;
  } while (++rows != end);
  (store_products(product, first_row + Row, 2 * panel * lanes, left_sums[Row]), ...);
  (store_products(product, first_row + Row, (2 * panel + 1) * lanes, right_sums[Row]), ...);
}

template <bool Fused>
void multiply(IntegerProduct const& product) {
  for (Index panel = 0; panel < product.panels; ++panel) {
    for (Index row = 0; row < product.row_count; row += tile_rows)
      multiply_tile<Fused>(product, row, panel, std::make_integer_sequence<int, tile_rows>());
  }
}

void quantize(float const* values, Index count, float scale, Pair* pairs) {
  if (std::isnan(scale)) return;
  hn::Rebind<std::int16_t, Sums> const halves;
  auto const round = [&](float const* from, Index first) HWY_ATTR {
    std::int16_t rounded[lanes];
    hn::StoreU(hn::DemoteTo(halves, hn::NearestInt(hn::Mul(hn::LoadU(Reals(), from), hn::Set(Reals(), scale)))), halves,
               rounded);
    std::memcpy(reinterpret_cast<char*>(pairs) + 2 * first, rounded, sizeof rounded);
  };
  Index const whole = count / 32 * 32;
  for (Index i = 0; i < whole; i += lanes) round(values + i, i);
  if (whole == count) return;
  float rest[32] = {};
  std::copy(values + whole, values + count, rest);
  for (Index i = 0; i < 32; i += lanes) round(rest + i, whole + i);
}

}  // namespace

IntegerKernels find_integer_kernels() {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return {true, 2 * lanes, quantize, multiply<true>};
#endif
  // Without VNNI, AVX-512 multiplies and adds on the two ports that would do both for float32.
  return {HWY_TARGET == HWY_AVX2, 2 * lanes, quantize, multiply<false>};
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(find_integer_kernels);

IntegerKernels integer_kernels() { return HWY_DYNAMIC_DISPATCH(find_integer_kernels)(); }

}  // namespace shardops::simd
#endif
