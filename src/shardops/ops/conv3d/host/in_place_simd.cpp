#include "shardops/ops/conv3d/host/in_place_simd.hpp"

#include <cstdint>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/conv3d/host/in_place_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "shardops/exec/vectors_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

/// The address may lie past the end of the data, so it is no pointer.
HWY_INLINE void fetch(void const* base, Index bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<void const*>(reinterpret_cast<std::uintptr_t>(base) + bytes), 0, 2);
}

template <class T>
struct InPlace {
  using R = Real<T>;
  using Tag = hn::ScalableTag<R>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag d{};
  static constexpr Index lanes = hn::MaxLanes(d);
  static constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
  static constexpr Index tile = tile_vectors * lanes;

  /// Adds one tap along W. Each vector of x that `load` gives serves three rows.
  template <int Rows, class Load>
  static HWY_INLINE void add_tap(DepthwiseFrame<T> const& frame, Index row, Index tap, Vector (&sums)[Rows],
                                 Load const& load) {
    T const* const* rows = frame.rows + row;
    R const* weights = frame.weights + tap;
    for (Index t = 0; t < frame.frame_taps; ++t, rows += frame.y.rows + 2, weights += 3 * frame.row_taps) {
      Vector const factors[3] = {hn::Set(d, weights[0]), hn::Set(d, weights[frame.row_taps]),
                                 hn::Set(d, weights[2 * frame.row_taps])};
      HWY_UNROLL(10)
      for (int i = 0; i < Rows + 2; ++i) {
        Vector const value = load(rows[i]);
        HWY_UNROLL(3)
        for (int h = 0; h < 3; ++h) {
          if (0 <= i - h && i - h < Rows) sums[i - h] = hn::MulAdd(factors[h], value, sums[i - h]);
        }
      }
    }
  }

  template <int Rows>
  static HWY_INLINE void sum_column(DepthwiseFrame<T> const& frame, Index row, Index column) {
    Vector sums[Rows];
    HWY_UNROLL(8)
    for (Vector& sum : sums) sum = hn::Zero(d);
    for (Index tap = 0; tap < frame.row_taps; ++tap) {
      Index const wanted = frame.first_column + column + tap * frame.dilation - frame.held.begin;
      Index const first = clamped<Index>(wanted, 0, frame.held.size() - lanes);
      if (first == wanted) {
        add_tap(frame, row, tap, sums, [&](T const* from) HWY_ATTR { return load_wide(d, from + first); });
        continue;
      }
      hn::RebindToSigned<Tag> const di;
      auto const places = hn::Iota(di, clamped(wanted - first, -lanes, lanes));
      auto const nearest = hn::Min(hn::Max(places, hn::Zero(di)), hn::Set(di, lanes - 1));
      auto const order = hn::IndicesFromVec(d, nearest);
      Vector const kept = hn::BitCast(d, hn::VecFromMask(di, hn::Eq(nearest, frame.replicate ? nearest : places)));
      add_tap(frame, row, tap, sums, [&](T const* from) HWY_ATTR {
        return hn::And(kept, hn::TableLookupLanes(load_wide(d, from + first), order));
      });
    }
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) hn::StoreU(hn::Add(sums[i], hn::Set(d, frame.bias)), d, &frame.y(row + i, column));
  }

  /// The last tile along each axis overlaps the one before it.
  template <int Rows>
  static void depthwise(DepthwiseFrame<T> const& given) {
    if constexpr (Rows > 1) {
      if (given.y.rows < Rows) return depthwise<Rows / 2>(given);
    }
    DepthwiseFrame<T> const frame = given;
    Index fetched = 0;
    for (Index row = 0; row < frame.y.rows; row += Rows) {
      for (Index column = 0; column < frame.y.columns; column += lanes) {
        for (Index const end = fetched + Rows * lanes * Index{sizeof(R)}; fetched < end; fetched += 64) {
          for (int i = 0; i < 2; ++i) fetch(frame.here[i], frame.ahead[i] + fetched);
        }
        sum_column<Rows>(frame, lesser(row, frame.y.rows - Rows), lesser(column, frame.y.columns - lanes));
      }
    }
  }

  static HWY_NOINLINE void multiply_panel(PointwiseRun<T> const& run, R const* x, Index output, Index column) {
    Vector sums[pointwise_panel * tile_vectors];
    HWY_UNROLL(24)
    for (Vector& sum : sums) sum = hn::Zero(d);
    R const* weights = run.weights + output * run.x.rows;

    R const* const end = x + run.x.rows * tile;
    do {
      Vector values[tile_vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < tile_vectors; ++v) values[v] = hn::Load(d, x + v * lanes);
      HWY_UNROLL(6)
      for (int o = 0; o < pointwise_panel; ++o) {
        Vector const weight = hn::Set(d, weights[o]);
        HWY_UNROLL(4)
        for (int v = 0; v < tile_vectors; ++v)
          sums[o * tile_vectors + v] = hn::MulAdd(weight, values[v], sums[o * tile_vectors + v]);
      }
      weights += pointwise_panel;
    } while ((x += tile) != end);
    Matrix<R> const y = run.y;
    HWY_UNROLL(24)
    for (int i = 0; i < pointwise_panel * tile_vectors; ++i) {
      Index const o = output + i / tile_vectors;
      if (o < y.rows)
        hn::StoreU(hn::Add(sums[i], hn::Set(d, run.bias[o])), d, &y(o, column + i % tile_vectors * lanes));
    }
  }

  /// Into [tile][channel][column]. The last tile of x overlaps the one before it.
  static HWY_INLINE void copy_channels(Matrix<T const> const x, Index strip, Range channels, Index ahead, R* to) {
    Index const count = lesser(pointwise_strip, x.columns - strip);
    for (Index c = channels.begin; c < channels.end; ++c) {
      Index const later =
          strip + (c + ahead < x.rows ? (c + ahead) * x.stride : (c + ahead - x.rows) * x.stride + pointwise_strip);
      for (Index i = 0; i < pointwise_strip; i += 64 / sizeof(T)) fetch(x.data, (later + i) * Index{sizeof(T)});
      for (Index first = 0; first < count; first += tile) {
        T const* const from = &x(c, lesser(strip + first, x.columns - tile));
        HWY_UNROLL(4)
        for (Index i = 0; i < tile; i += lanes)
          hn::Store(load_wide(d, from + i), d, to + first * (x.rows | 1) + c * tile + i);
      }
    }
  }

  /// Channels often lie a power of two apart, and would crowd each other out of the cache if fetched together. So
  /// between two panels a few are copied for the next strip, and the few after them fetched.
  static void pointwise(PointwiseRun<T> const& run) {
    Matrix<T const> const x = run.x;
    Index const size = (x.rows | 1) * tile;
    auto const copy = [&](Index strip, Range channels, Index ahead) HWY_ATTR {
      copy_channels(x, strip, channels, ahead,
                    run.scratch + strip / pointwise_strip % 2 * pointwise_strip * (x.rows | 1));
    };
    Index const share = ceil_div(x.rows, pointwise_strip / tile * ceil_div(run.y.rows, pointwise_panel));
    copy(0, {0, x.rows}, 4);
    for (Index strip = 0; strip < x.columns; strip += pointwise_strip) {
      R const* values = run.scratch + strip / pointwise_strip % 2 * pointwise_strip * (x.rows | 1);
      Index copied = 0;
      for (Index column = strip; column < lesser(strip + pointwise_strip, x.columns); column += tile, values += size) {
        for (Index output = 0; output < run.y.rows; output += pointwise_panel, copied += share) {
          copy(strip + pointwise_strip, {copied, lesser(copied + share, x.rows)}, 4 * share);
          multiply_panel(run, values, output, lesser(column, x.columns - tile));
        }
      }
    }
  }

  static constexpr InPlaceKernels<T> kernels{depthwise<8>, pointwise, tile};
};

}  // namespace

auto all_in_place_kernels() {
  return std::tuple(InPlace<float>::kernels, InPlace<double>::kernels, InPlace<bfloat16>::kernels);
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_in_place_kernels);

template <class T>
InPlaceKernels<T> in_place_kernels() {
  return std::get<InPlaceKernels<T>>(HWY_DYNAMIC_DISPATCH(all_in_place_kernels)());
}

template InPlaceKernels<float> in_place_kernels();
template InPlaceKernels<double> in_place_kernels();
template InPlaceKernels<bfloat16> in_place_kernels();

}  // namespace shardops::simd
#endif
