#include "shardops/ops/conv3d/host/copy_simd.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/conv3d/host/copy_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "shardops/exec/vectors_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

template <class R>
constexpr Index lanes = hn::MaxLanes(hn::ScalableTag<R>());

/// A row ends with a vector that overlaps the one before it, and a short row takes narrower vectors.
template <Index Lanes, class T, class R>
HWY_INLINE void read_adjacent(T const* from, R* to, Index count) {
  if constexpr (Lanes < 4) {
    for (Index i = 0; i < count; ++i) to[i] = from[i];
  } else {
    if (count < Lanes) return read_adjacent<Lanes / 2>(from, to, count);
    hn::CappedTag<R, Lanes> const d;
    for (Index i = 0; i + Lanes < count; i += Lanes) hn::StoreU(load_wide(d, from + i), d, to + i);
    hn::StoreU(load_wide(d, from + count - Lanes), d, to + count - Lanes);
  }
}

template <Index Lanes, class T, class R>
HWY_INLINE void read_alternate(T const* from, R* to, Index count) {
  if constexpr (Lanes < 4) {
    for (Index i = 0; i < count; ++i) to[i] = from[2 * i];
  } else {
    if (count <= Lanes) return read_alternate<Lanes / 2>(from, to, count);
    hn::CappedTag<R, Lanes> const d;
    for (Index i = 0; i + Lanes < count; i += Lanes) {
      hn::StoreU(ConcatEven(d, load_wide(d, from + 2 * i + Lanes), load_wide(d, from + 2 * i)), d, to + i);
    }
    // The element after the last may not exist, so the last vector starts one early.
    T const* const last = from + 2 * (count - Lanes) - 1;
    hn::StoreU(ConcatOdd(d, load_wide(d, last + Lanes), load_wide(d, last)), d, to + count - Lanes);
  }
}

/// The pieces of a channel are too short for the processor to see them coming, so a later channel's is asked for.
constexpr Index channels_ahead = 2;

enum class Step { none, adjacent, alternate, other };

template <Step Kind, class T, class R>
void read_rows(StridedCopy<T, R> const copy) {
  Index const count = copy.sides[3];
  for (Index c = 0; c < copy.sides[0]; ++c) {
    [[maybe_unused]] Index const ahead = c + channels_ahead < copy.sides[0] ? channels_ahead * copy.from_strides[0] : 0;
    for (Index t = 0; t < copy.sides[1]; ++t) {
      T const* const plane = copy.from + c * copy.from_strides[0] + t * copy.from_strides[1];
      R* const frame = copy.to + c * copy.to_strides[0] + t * copy.to_strides[1];
      for (Index h = 0; h < copy.sides[2]; ++h) {
        T const* const from = plane + h * copy.from_strides[2];
        R* const to = frame + h * copy.to_strides[2];
        if constexpr (Kind == Step::adjacent) {
          for (Index i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + ahead + i);
          read_adjacent<lanes<R>>(from, to, count);
        } else if constexpr (Kind == Step::alternate) {
          read_alternate<lanes<R>>(from, to, count);
        } else if constexpr (Kind == Step::none) {
          std::fill_n(to, count, static_cast<R>(*from));
        } else {
          for (Index i = 0; i < count; ++i) to[i] = from[i * copy.from_strides[3]];
        }
      }
    }
  }
}

template <class T, class R = Real<T>>
void read(StridedCopy<T, R> const& copy) {
  Index const step = copy.from_strides[3];
  if (step == 1 || copy.sides[3] == 1) return read_rows<Step::adjacent>(copy);
  if (step == 2) return read_rows<Step::alternate>(copy);
  if (step == 0) return read_rows<Step::none>(copy);
  read_rows<Step::other>(copy);
}

template <Index Lanes, class R>
bool write_rows(StridedCopy<R, R> const copy, R const* bias) {
  Index const count = copy.sides[3];
  if constexpr (Lanes > 1) {
    if (count < Lanes) return write_rows<(Lanes > 4 ? Lanes / 2 : 1)>(copy, bias);
  }
  hn::CappedTag<R, Lanes> const d;
  auto probe = hn::Zero(d);  // stays 0 as long as it meets only finite values
  for (Index c = 0; c < copy.sides[0]; ++c) {
    auto const offset = hn::Set(d, bias[c]);
    Index const ahead = c + channels_ahead < copy.sides[0] ? channels_ahead * copy.to_strides[0] : 0;
    for (Index t = 0; t < copy.sides[1]; ++t) {
      for (Index h = 0; h < copy.sides[2]; ++h) {
        R const* const from =
            copy.from + c * copy.from_strides[0] + t * copy.from_strides[1] + h * copy.from_strides[2];
        R* const to = copy.to + c * copy.to_strides[0] + t * copy.to_strides[1] + h * copy.to_strides[2];
        for (Index first = 0; first < count; first += Lanes) {
          Index const i = lesser(first, count - Lanes);
          __builtin_prefetch(to + ahead + i, 1);
          auto const value = hn::LoadU(d, from + i);
          probe = hn::Or(probe, hn::Mul(value, hn::Zero(d)));
          hn::StoreU(hn::Add(value, offset), d, to + i);
        }
      }
    }
  }
  return hn::AllTrue(d, hn::Eq(probe, hn::Zero(d)));
}

template <class R>
bool write(StridedCopy<R, R> const& copy, R const* bias) {
  return write_rows<lanes<R>>(copy, bias);
}

template <class R>
void interleave(R const* planes, Index pitch, Index count, R* vectors, R const* gains, R* magnitudes) {
  hn::ScalableTag<R> const d;
  for (Index i = 0; i < count; i += lanes<R>) {
    // These fill the gaps between the transposition's shuffles.
    hn::Vec<decltype(d)> most[2] = {hn::Zero(d), hn::Zero(d)};
    HWY_UNROLL(16)
    for (Index c = 0; c < lanes<R>; ++c) {
      most[c % 2] = hn::Max(most[c % 2], hn::Abs(hn::Mul(hn::Load(d, planes + c * pitch + i), hn::Set(d, gains[c]))));
    }
    hn::Store(hn::Max(most[0], most[1]), d, magnitudes + i);
    transpose(planes + i, pitch, vectors + i * lanes<R>, lanes<R>);
  }
}

template <class R>
void separate(R const* vectors, Index count, R* planes, Index pitch) {
  for (Index i = 0; i < count; i += lanes<R>) transpose(vectors + i * lanes<R>, lanes<R>, planes + i, pitch);
}

template <Index Lanes, class R>
std::pair<R, R> extremes(R const* first, std::array<Index, 3> sides, Index frame_pitch, Index row_pitch) {
  if constexpr (Lanes > 1) {
    if (sides[2] < Lanes) return extremes<(Lanes > 4 ? Lanes / 2 : 1)>(first, sides, frame_pitch, row_pitch);
  }
  hn::CappedTag<R, Lanes> const d;
  auto least = hn::LoadU(d, first);
  auto most = least;
  for (Index t = 0; t < sides[0]; ++t) {
    for (Index h = 0; h < sides[1]; ++h) {
      for (Index w = 0; w < sides[2]; w += Lanes) {
        auto const values = hn::LoadU(d, first + t * frame_pitch + h * row_pitch + lesser(w, sides[2] - Lanes));
        least = hn::Min(least, values);
        most = hn::Max(most, values);
      }
    }
  }
  return {hn::GetLane(hn::MinOfLanes(d, least)), hn::GetLane(hn::MaxOfLanes(d, most))};
}

template <class T>
constexpr CopyKernels<T> kernels{read<T>, write<Real<T>>, interleave<Real<T>>, separate<Real<T>>,
                                 extremes<lanes<Real<T>>, Real<T>>};

}  // namespace

std::tuple<CopyKernels<float>, CopyKernels<double>, CopyKernels<bfloat16>> all_copy_kernels() {
  return {kernels<float>, kernels<double>, kernels<bfloat16>};
}

void read_bits(StridedCopy<bfloat16, bfloat16> const& copy) {
  StridedCopy<std::uint16_t, std::uint16_t> bits{{}, &copy.from->bits, {}, &copy.to->bits, {}};
  std::copy_n(copy.sides, 4, bits.sides);
  std::copy_n(copy.from_strides, 4, bits.from_strides);
  std::copy_n(copy.to_strides, 3, bits.to_strides);
  read<std::uint16_t, std::uint16_t>(bits);
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_copy_kernels);
HWY_EXPORT(read_bits);

void read_unwidened(StridedCopy<bfloat16, bfloat16> const& copy) { HWY_DYNAMIC_DISPATCH(read_bits)(copy); }

template <class T>
CopyKernels<T> copy_kernels() {
  return std::get<CopyKernels<T>>(HWY_DYNAMIC_DISPATCH(all_copy_kernels)());
}

template CopyKernels<float> copy_kernels();
template CopyKernels<double> copy_kernels();
template CopyKernels<bfloat16> copy_kernels();

}  // namespace shardops::simd
#endif
