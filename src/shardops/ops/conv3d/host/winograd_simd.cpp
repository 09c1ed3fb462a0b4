#include "shardops/ops/conv3d/host/winograd_simd.hpp"

#include <cstdint>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/conv3d/host/winograd_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr double a = winograd_near;
constexpr double b = winograd_far;

/// factor * x + y
template <class V>
HWY_INLINE V scaled_add(double factor, V x, V y) {
  return hn::MulAdd(hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(factor)), x, y);
}

template <class V>
HWY_INLINE V scaled(double factor, V x) {
  return hn::Mul(hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(factor)), x);
}

template <int Outputs, class V>
HWY_INLINE void to_points(V const* x, V* points) {
  if constexpr (Outputs == 4) {
    V const near_even = scaled_add(-b * b, x[2], x[4]);
    V const near_odd = scaled_add(-b * b, x[1], x[3]);
    V const far_even = scaled_add(-a * a, x[2], x[4]);
    V const far_odd = scaled_add(-a * a, x[1], x[3]);
    points[0] = scaled_add(a * a * b * b, x[0], scaled_add(-a * a - b * b, x[2], x[4]));
    points[1] = scaled_add(a, near_odd, near_even);
    points[2] = scaled_add(-a, near_odd, near_even);
    points[3] = scaled_add(b, far_odd, far_even);
    points[4] = scaled_add(-b, far_odd, far_even);
    points[5] = scaled_add(a * a * b * b, x[1], scaled_add(-a * a - b * b, x[3], x[5]));
  } else if constexpr (Outputs == 2) {
    points[0] = x[2] - x[0];
    points[1] = x[2] + x[1];
    points[2] = x[2] - x[1];
    points[3] = x[3] - x[1];
  } else {
    for (int i = 0; i < 3; ++i) points[i] = x[i];
  }
}

template <int Outputs, class V>
HWY_INLINE void to_outputs(V const* points, V* y) {
  if constexpr (Outputs == 4) {
    V const near_even = points[1] + points[2];
    V const near_odd = points[1] - points[2];
    V const far_even = points[3] + points[4];
    V const far_odd = points[3] - points[4];
    y[0] = points[0] + near_even + far_even;
    y[1] = scaled_add(a, near_odd, scaled(b, far_odd));
    y[2] = scaled_add(a * a, near_even, scaled(b * b, far_even));
    y[3] = scaled_add(a * a * a, near_odd, scaled_add(b * b * b, far_odd, points[5]));
  } else {
    y[0] = points[0] + points[1] + points[2];
    if constexpr (Outputs == 2) y[1] = points[1] - points[2] + points[3];
  }
}

template <int Outputs, class V>
HWY_INLINE void spread_outputs(V const* y, V* points) {
  points[0] = y[0];
  points[Outputs + 1] = y[Outputs - 1];
  if constexpr (Outputs == 4) {
    for (int far = 0; far < 2; ++far) {
      double const at = far == 1 ? b : a;
      V const even = scaled_add(at * at, y[2], y[0]);
      V const odd = scaled_add(at * at, y[3], y[1]);
      points[1 + 2 * far] = scaled_add(at, odd, even);
      points[2 + 2 * far] = scaled_add(-at, odd, even);
    }
  } else if constexpr (Outputs == 2) {
    points[1] = y[0] + y[1];
    points[2] = y[0] - y[1];
  } else {
    points[1] = y[0];
  }
}

enum class Direction { forward, inverse, spread };

template <Direction Way, int Outputs, class R>
void transform_all(Transform<R> const work) {
  hn::ScalableTag<R> const d;
  constexpr int reads = Way == Direction::spread ? Outputs : Outputs + 2;
  constexpr int writes = Way == Direction::inverse ? Outputs : Outputs + 2;
  for (Index i = 0; i < work.counts[0]; ++i) {
    for (Index j = 0; j < work.counts[1]; ++j) {
      R const* from = work.from.data + i * work.from.strides[0] + j * work.from.strides[1];
      R* to = work.to.data + i * work.to.strides[0] + j * work.to.strides[1];
      for (Index k = 0; k < work.counts[2]; ++k, from += work.from.strides[2], to += work.to.strides[2]) {
        hn::Vec<decltype(d)> in[reads];
        hn::Vec<decltype(d)> out[writes];
        HWY_UNROLL(6)
        for (int p = 0; p < reads; ++p) in[p] = hn::Load(d, from + p * work.from.point);
        if constexpr (Way == Direction::forward) {
          to_points<Outputs>(in, out);
        } else if constexpr (Way == Direction::spread) {
          spread_outputs<Outputs>(in, out);
        } else {
          to_outputs<Outputs>(in, out);
        }
        HWY_UNROLL(6)
        for (int p = 0; p < writes; ++p) hn::Store(out[p], d, to + p * work.to.point);
      }
    }
  }
}

template <Direction Way, class R>
void transform(Transform<R> const& work) {
  if (work.outputs == 4) return transform_all<Way, 4>(work);
  if (work.outputs == 2) return transform_all<Way, 2>(work);
  transform_all<Way, 1>(work);
}

/// Fetches a Lookahead into the level-2 cache in equal steps. Addresses are integers, as it may pass the end.
class Fetcher {
 public:
  Fetcher(Lookahead const& ahead, Index steps)
      : next_(reinterpret_cast<std::uintptr_t>(ahead.data)), bytes_(ceil_div(ahead.bytes, steps * line) * line) {}

  HWY_INLINE void step() {
    for (std::uintptr_t const end = next_ + bytes_; next_ < end; next_ += line) {
      __builtin_prefetch(reinterpret_cast<void const*>(next_), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    }
  }

 private:
  static constexpr Index line = 64;
  std::uintptr_t next_;
  std::uintptr_t bytes_;
};

// The sums of a tile take three quarters of the registers.
constexpr int tile_rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 12 : 6;

/// The terms of a product whose part of b stays in the level-1 cache while the rows pass.
template <class R>
struct Slice {
  R const* a;
  R const* b;
  R* c;
  /// From one block of a, or vector of c, to the next.
  Index pitch;
  Index blocks;
  bool accumulate;
  Fetcher weights;
  Fetcher others[2];
};

template <int Rows, int Vectors, class R>
HWY_NOINLINE void multiply_tile(Slice<R>& slice, Index first_row, Index rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile<Rows - 1, Vectors>(slice, first_row, rows);
  }
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> tile[Rows][Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) tile[i / Vectors][i % Vectors] = hn::Zero(d);
  Index const pitch = slice.pitch;
  R const* values = slice.a + first_row * lanes;
  R const* weights = slice.b;
  Index blocks = slice.blocks;
  do {
    slice.weights.step();
    slice.others[0].step();
    slice.others[1].step();
    HWY_UNROLL(2)
    for (Index k = 0; k < lanes; ++k, weights += Vectors * lanes) {
      hn::Vec<decltype(d)> weight[Vectors];
      HWY_UNROLL(2)
      for (int v = 0; v < Vectors; ++v) weight[v] = hn::Load(d, weights + v * lanes);
      HWY_UNROLL(12)
      for (int row = 0; row < Rows; ++row) {
        auto const value = hn::Set(d, values[row * lanes + k]);
        HWY_UNROLL(2)
        for (int v = 0; v < Vectors; ++v) tile[row][v] = hn::MulAdd(value, weight[v], tile[row][v]);
      }
    }
    values += pitch;
  } while (--blocks > 0);
  R* const c = slice.c + first_row * lanes;
  bool const accumulate = slice.accumulate;
  HWY_UNROLL(24)
  for (int i = 0; i < Rows * Vectors; ++i) {
    R* const to = c + i % Vectors * pitch + i / Vectors * lanes;
    auto const sum = tile[i / Vectors][i % Vectors];
    hn::Store(accumulate ? hn::Add(sum, hn::Load(d, to)) : sum, d, to);
  }
}

template <int Vectors, class R>
void multiply_slices(PanelProduct<R> const& product) {
  constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());
  constexpr Index block_size = lanes * lanes * Vectors;
  constexpr Index slice_blocks = lesser<Index>(256 / lanes, 16384 / (block_size * sizeof(R)));
  Index const tiles = ceil_div(product.rows, tile_rows);
  Index const steps = tiles * product.blocks;
  Index const size = product.blocks * block_size;
  Fetcher const weights({product.b + lesser(size, slice_blocks * block_size), size * Index{sizeof(R)}}, steps);
  Slice<R> slice{nullptr, nullptr, product.c, product.rows * lanes,
                 0,       false,   weights,   {{product.ahead[0], steps}, {product.ahead[1], steps}}};
  Index const fewest = product.rows / tiles;
  Index const longer = product.rows % tiles;
  for (Index block = 0; block < product.blocks; block += slice_blocks) {
    slice.a = product.a + block * slice.pitch;
    slice.b = product.b + block * block_size;
    slice.blocks = lesser(slice_blocks, product.blocks - block);
    slice.accumulate = block > 0;
    for (Index tile = 0; tile < tiles; ++tile) {
      multiply_tile<tile_rows, Vectors>(slice, tile * fewest + lesser(tile, longer), fewest + (tile < longer ? 1 : 0));
    }
  }
}

template <class R>
void multiply(PanelProduct<R> const& product) {
  if (product.vectors == 1) return multiply_slices<1>(product);
  multiply_slices<panel_vectors>(product);
}

/// For the vectors of b from `first` on, which stay in the level-1 cache while a passes, half a vector at a time.
template <int Vectors, class R>
HWY_NOINLINE void accumulate_panel(OuterProducts<R> const& products, Index first) {
  if constexpr (Vectors > 1) {
    if (products.b_vectors - first < Vectors) return accumulate_panel<Vectors - 1>(products, first);
  }
  hn::ScalableTag<R> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  constexpr int height = static_cast<int>(lesser<Index>(lanes, tile_rows == 12 ? 8 : 4));
  Index const pitch = products.rows * lanes, width = products.b_vectors * lanes;
  for (Index channel = 0; channel < products.a_vectors * lanes; channel += height) {
    R const* const left = products.a + channel / lanes * pitch + channel % lanes;
    R const* const right = products.b + first * pitch;
    R* const sums = products.c + channel * width + first * lanes;
    hn::Vec<decltype(d)> tile[height * Vectors];
    HWY_UNROLL(24)
    for (int i = 0; i < height * Vectors; ++i) {
      tile[i] = hn::Zero(d);
      __builtin_prefetch(sums + i / Vectors * width + i % Vectors * lanes, 1, 2);
    }
    for (Index row = 0; row < pitch; row += lanes) {
      hn::Vec<decltype(d)> values[Vectors];
      HWY_UNROLL(3)
      for (int v = 0; v < Vectors; ++v) values[v] = hn::Load(d, right + v * pitch + row);
      HWY_UNROLL(8)
      for (int i = 0; i < height; ++i) {
        auto const factor = hn::Set(d, left[row + i]);
        HWY_UNROLL(3)
        for (int v = 0; v < Vectors; ++v) tile[i * Vectors + v] = hn::MulAdd(factor, values[v], tile[i * Vectors + v]);
      }
    }
    HWY_UNROLL(24)
    for (int i = 0; i < height * Vectors; ++i) {
      R* const to = sums + i / Vectors * width + i % Vectors * lanes;
      hn::Store(hn::Add(tile[i], hn::Load(d, to)), d, to);
    }
  }
}

template <class R>
void accumulate(OuterProducts<R> const& products) {
  for (Index first = 0; first < products.b_vectors; first += 3) accumulate_panel<3>(products, first);
}

template <class R>
constexpr WinogradKernels<R> kernels{transform<Direction::forward, R>, transform<Direction::inverse, R>, multiply<R>,
                                     transform<Direction::spread, R>, accumulate<R>};

}  // namespace

std::tuple<WinogradKernels<float>, WinogradKernels<double>> all_winograd_kernels() {
  return {kernels<float>, kernels<double>};
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_winograd_kernels);

template <class R>
WinogradKernels<R> winograd_kernels() {
  return std::get<WinogradKernels<R>>(HWY_DYNAMIC_DISPATCH(all_winograd_kernels)());
}

template WinogradKernels<float> winograd_kernels();
template WinogradKernels<double> winograd_kernels();

}  // namespace shardops::simd
#endif
