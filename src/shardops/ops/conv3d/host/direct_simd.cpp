#include "shardops/ops/conv3d/host/direct_simd.hpp"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/conv3d/host/direct_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The sums of a tile take three quarters of the registers.
constexpr int panel = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
constexpr int tile_vectors = 3;

/// Fetches RowsAhead into the level-2 cache in equal steps.
class RowFetcher {
 public:
  RowFetcher(RowsAhead const& rows, Index steps)
      : rows_(rows),
        row_(rows.first),
        left_(rows.counts[0] * rows.counts[1] * rows.counts[2] * ceil_div(rows.length, line)),
        per_step_(lesser(ceil_div(left_, steps), most_per_step)) {}

  void step() {
    for (Index const end = greater<Index>(0, left_ - per_step_); left_ > end; --left_) {
      if (column_ >= rows_.length) next_row();
      __builtin_prefetch(row_ + column_, 0, 2);
      column_ += line;
    }
  }

 private:
  static constexpr Index line = 64;
  /// More at once would wait for each other.
  static constexpr Index most_per_step = 32;

  void next_row() {
    column_ = 0;
    for (int axis = 2; ++index_[axis] == rows_.counts[axis]; --axis) index_[axis] = 0;
    row_ = rows_.first + (index_[0] * rows_.strides[0] + index_[1] * rows_.strides[1] + index_[2] * rows_.strides[2]);
  }

  RowsAhead rows_;
  char const* row_;
  Index left_;
  Index per_step_;
  Index index_[3] = {};
  Index column_ = 0;
};

struct Fetchers {
  Fetchers(RowsAhead const* rows, Index steps) : first(rows[0], steps), second(rows[1], steps) {}

  void step() {
    first.step();
    second.step();
  }

  RowFetcher first;
  RowFetcher second;
};

/// An output's vectors go `step` apart.
template <int Outputs, int Vectors, class V, class R>
HWY_INLINE void store_tile(V const (&tile)[Outputs][Vectors], Stencil<R> const& stencil, R* sums, Index step) {
  hn::ScalableTag<R> const d;
  Index const pitch = stencil.sums_pitch;
  bool const accumulate = stencil.accumulate;
  HWY_UNROLL(24)
  for (int i = 0; i < Outputs * Vectors; ++i) {
    R* const to = sums + i / Vectors * pitch + i % Vectors * step;
    V const sum = tile[i / Vectors][i % Vectors];
    hn::Store(accumulate ? hn::Add(sum, hn::Load(d, to)) : sum, d, to);
  }
}

/// Each call sums from zero, so that a long sum is taken in two levels.
template <int Outputs, int Vectors, class R>
HWY_NOINLINE void apply_tile(Stencil<R> const& stencil, R const* x, R const* weights, R* sums) {
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> tile[Outputs][Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < Outputs * Vectors; ++i) tile[i / Vectors][i % Vectors] = hn::Zero(d);
  Index const* offset = stencil.offsets;
  Index const* const end = offset + stencil.depth;
  do {
    hn::Vec<decltype(d)> values[Vectors];
    HWY_UNROLL(3)
    for (int v = 0; v < Vectors; ++v) values[v] = hn::LoadU(d, x + *offset + v * lanes);
    HWY_UNROLL(8)
    for (int o = 0; o < Outputs; ++o) {
      auto const weight = hn::Set(d, weights[o]);
      HWY_UNROLL(3)
      for (int v = 0; v < Vectors; ++v) tile[o][v] = hn::MulAdd(weight, values[v], tile[o][v]);
    }
    weights += Outputs;
  } while (++offset < end);
  store_tile(tile, stencil, sums, lanes);
}

/// Every output at the positions from `first`, whose inputs stay in the level-1 cache meanwhile.
template <int Outputs, int Vectors, class R>
void apply_panels(Stencil<R> const& stencil, Index first, Index output, Fetchers& fetcher) {
  for (; output + Outputs <= stencil.outputs; output += Outputs) {
    fetcher.step();
    apply_tile<Outputs, Vectors>(stencil, stencil.x + first, stencil.weights + output * stencil.depth,
                                 stencil.sums + output * stencil.sums_pitch + first);
  }
  if constexpr (Outputs > 1) {
    if (output < stencil.outputs) apply_panels<Outputs - 1, Vectors>(stencil, first, output, fetcher);
  }
}

template <class R>
void apply(Stencil<R> const& stencil) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  Fetchers fetcher(stencil.ahead, ceil_div(stencil.vectors, tile_vectors) * ceil_div(stencil.outputs, panel));
  for (Index done = 0; done < stencil.vectors;) {
    Index const left = stencil.vectors - done;
    Index const taken = left == 4 ? 2 : lesser<Index>(left, tile_vectors);  // a lone vector is slow
    if (taken == 3) apply_panels<panel, 3>(stencil, done * lanes, 0, fetcher);
    if (taken == 2) apply_panels<panel, 2>(stencil, done * lanes, 0, fetcher);
    if (taken == 1) apply_panels<panel, 1>(stencil, done * lanes, 0, fetcher);
    done += taken;
  }
}

template <int Outputs, int Rows, class R>
HWY_NOINLINE void apply_column(RowStencil<R> const& work, R const* x, R* sums) {
  hn::ScalableTag<R> const d;
  Stencil<R> const& stencil = work.stencil;
  hn::Vec<decltype(d)> tile[Outputs][Rows];
  HWY_UNROLL(24)
  for (int i = 0; i < Outputs * Rows; ++i) tile[i / Rows][i % Rows] = hn::Zero(d);
  Index const taps = work.taps_in_row;
  Index const x_pitch = work.x_row_pitch;
  for (Index frame = 0; frame < stencil.depth; frame += 3 * taps) {
    for (Index k = frame; k < frame + taps; ++k) {
      hn::Vec<decltype(d)> weights[3 * Outputs];
      HWY_UNROLL(9)
      for (int i = 0; i < 3 * Outputs; ++i) {
        weights[i] = hn::Set(d, stencil.weights[(k + i / Outputs * taps) * Outputs + i % Outputs]);
      }
      R const* const column = x + stencil.offsets[k];
      HWY_UNROLL(10)
      for (int row = 0; row < Rows + 2; ++row) {
        auto const value = hn::LoadU(d, column + row * x_pitch);
        HWY_UNROLL(9)
        for (int i = 0; i < 3 * Outputs; ++i) {
          int const to = row - i / Outputs;
          if (0 <= to && to < Rows) tile[i % Outputs][to] = hn::MulAdd(weights[i], value, tile[i % Outputs][to]);
        }
      }
    }
  }
  store_tile(tile, stencil, sums, work.sums_row_pitch);
}

template <int Outputs, int Rows, class R>
void apply_rows(RowStencil<R> const& work, Index row, Fetchers& fetcher) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  for (; row + Rows <= work.rows; row += Rows) {
    for (Index column = 0; column < work.stencil.vectors * lanes; column += lanes) {
      fetcher.step();
      apply_column<Outputs, Rows>(work, work.stencil.x + row * work.x_row_pitch + column,
                                  work.stencil.sums + row * work.sums_row_pitch + column);
    }
  }
  if constexpr (Rows > 1) apply_rows<Outputs, Rows / 2>(work, row, fetcher);
}

template <int Outputs, class R>
void apply_by_rows(RowStencil<R> const& work) {
  if constexpr (Outputs > 1) {
    if (work.stencil.outputs < Outputs) return apply_by_rows<Outputs - 1>(work);
  }
  // The sums, and three weights for each output, fill the registers.
  constexpr int rows = Outputs == 1 ? 8 : Outputs == 2 ? panel : panel / 2;
  Fetchers fetcher(work.stencil.ahead, ceil_div(work.rows, rows) * work.stencil.vectors);
  apply_rows<Outputs, rows>(work, 0, fetcher);
}

template <class R>
constexpr DirectKernel<R> kernel{panel, apply<R>, apply_by_rows<most_row_stencil_outputs, R>};

}  // namespace

std::tuple<DirectKernel<float>, DirectKernel<double>> all_direct_kernels() { return {kernel<float>, kernel<double>}; }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_direct_kernels);

template <class R>
DirectKernel<R> direct_kernel() {
  return std::get<DirectKernel<R>>(HWY_DYNAMIC_DISPATCH(all_direct_kernels)());
}

template DirectKernel<float> direct_kernel();
template DirectKernel<double> direct_kernel();

}  // namespace shardops::simd
#endif
