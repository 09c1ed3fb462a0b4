#include "shardops/ops/siglip/host/gradient_simd.hpp"

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/siglip/host/gradient_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The sums that the registers hold.
constexpr int block_rows = 6;
constexpr int block_vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

template <class R>
constexpr Index block_columns = block_vectors* hn::MaxLanes(hn::ScalableTag<R>());

/// The address may lie past the end of the data, so it is no pointer. Level 3 is the nearest cache.
template <int Level, class R>
HWY_INLINE void prefetch(R const* base, Index offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<void const*>(reinterpret_cast<std::uintptr_t>(base) + offset * sizeof(R)), 0,
                     Level);
}

template <class R, class V>
HWY_INLINE void add_to_row(V const (&sums)[block_vectors], R* row, Index columns) {
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  if (columns >= block_columns<R>) {
    for (int v = 0; v < block_vectors; ++v) {
      hn::StoreU(hn::Add(sums[v], hn::LoadU(d, row + v * lanes)), d, row + v * lanes);
    }
    return;
  }
  R values[block_columns<R>];
  for (int v = 0; v < block_vectors; ++v) hn::StoreU(sums[v], d, values + v * lanes);
  for (Index j = 0; j < columns; ++j) row[j] += values[j];
}

template <class R, int Rows, bool Transposed>
HWY_NOINLINE void add_block(GradientProduct<R> const& product, Index i, Index j) {
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  Index const row_stride = Transposed ? 1 : product.row_stride;
  Index const term_stride = Transposed ? product.term_stride : 1;
  Index const width = product.panel_width;
  R const* grad_logits = product.grad_logits + i * row_stride;
  R const* features = product.panels + j / width * width * product.depth + j % width;
  R* const gradient = product.gradient + i * product.gradient_stride + j;

  hn::Vec<decltype(d)> sums[Rows][block_vectors];
  for (int row = 0; row < Rows; ++row) {
    for (int v = 0; v < block_vectors; ++v) {
      sums[row][v] = hn::Zero(d);
      prefetch<2>(gradient, row * product.gradient_stride + v * lanes);
    }
  }
  Index const depth = product.depth;
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k) {
    if (Transposed) prefetch<3>(grad_logits, (k + 8) * term_stride + Rows - 1);
    hn::Vec<decltype(d)> right[block_vectors];
    for (int v = 0; v < block_vectors; ++v) right[v] = hn::LoadU(d, features + k * width + v * lanes);
    for (int row = 0; row < Rows; ++row) {
      auto const left = hn::Set(d, grad_logits[k * term_stride + row * row_stride]);
      for (int v = 0; v < block_vectors; ++v) sums[row][v] = hn::MulAdd(left, right[v], sums[row][v]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    add_to_row(sums[row], gradient + row * product.gradient_stride, product.columns - j);
  }
}

/// `grad_logits` come from beyond the level-2 cache. Each block of the rows from `first` fetches a few lines of those
/// that follow, as a burst would stall.
template <class R, bool Transposed>
HWY_INLINE void prefetch_grad_logits(GradientProduct<R> const& product, Index first, Index block, Index blocks) {
  constexpr Index line = 64 / sizeof(R);
  if (Transposed) {
    constexpr Index turns = line / block_rows;  // blocks of rows that share a line
    for (Index k = block * turns + first / block_rows % turns; k < product.depth; k += blocks * turns) {
      prefetch<2>(product.grad_logits, k * product.term_stride + first + 2 * line);
    }
    return;
  }
  for (Index k = block * line; k < product.depth; k += blocks * line) {
    for (Index row = 0; row < block_rows; ++row)
      prefetch<2>(product.grad_logits, (first + block_rows + row) * product.row_stride + k);
  }
}

/// All whole blocks of `Rows` from row `first`, and then the rest in lower ones.
template <class R, int Rows, bool Transposed>
void add_rows(GradientProduct<R> const& product, Index first) {
  Index const blocks = ceil_div(product.columns, block_columns<R>);
  for (; first + Rows <= product.rows; first += Rows) {
    for (Index block = 0; block < blocks; ++block) {
      prefetch_grad_logits<R, Transposed>(product, first, block, blocks);
      add_block<R, Rows, Transposed>(product, first, block * block_columns<R>);
    }
  }
  if constexpr (Rows > 1) add_rows<R, (Rows > 2 ? 2 : 1), Transposed>(product, first);
}

template <class R>
void add_all(GradientProduct<R> const& product) {
  (product.term_stride == 1 ? add_rows<R, block_rows, false> : add_rows<R, block_rows, true>)(product, 0);
}

}  // namespace

void add_floats(GradientProduct<float> const& product) { add_all(product); }
void add_doubles(GradientProduct<double> const& product) { add_all(product); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(add_floats);
HWY_EXPORT(add_doubles);

void add_gradient(GradientProduct<float> const& product) { HWY_DYNAMIC_DISPATCH(add_floats)(product); }
void add_gradient(GradientProduct<double> const& product) { HWY_DYNAMIC_DISPATCH(add_doubles)(product); }

}  // namespace shardops::simd
#endif
