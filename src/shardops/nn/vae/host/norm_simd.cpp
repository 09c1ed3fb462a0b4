#include "shardops/nn/vae/host/norm_simd.hpp"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/nn/vae/host/norm_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr Index lanes = hn::MaxLanes(Tag());

/// 2^x within 2e-7, for x up to 120. It stays above 2^-80, so that no product of it is subnormal and slow.
HWY_INLINE Vector power_of_two(Vector x) {
  Tag const d;
  hn::RebindToSigned<Tag> const integers;
  x = hn::Max(hn::Set(d, -80.0F), x);
  // The sum's last bits are the nearest integer.
  Vector const shifted = hn::Add(x, hn::Set(d, 0x1.8p23F + 127));
  Vector const rest = hn::Sub(x, hn::Sub(shifted, hn::Set(d, 0x1.8p23F + 127)));
  Vector sum = hn::Set(d, 1.3264727e-3F);
  for (float const coefficient : {9.6715126e-3F, 5.5507337e-2F, 0.24022242F, 0.69314698F, 1.0F})
    sum = hn::MulAdd(sum, rest, hn::Set(d, coefficient));
  return hn::Mul(sum, hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(integers, shifted))));
}

template <bool Silu>
HWY_INLINE void scale_and_shift(PositionNorm const& norm, float const* from, float factor, float* to) {
  Tag const d;
  float const *const scale = norm.scale, *const shift = norm.shift;
  for (Index c = 0, channels = norm.channels; c < channels; c += lanes) {
    Vector value =
        hn::MulAdd(hn::Mul(hn::Load(d, from + c), hn::Set(d, factor)), hn::Load(d, scale + c), hn::Load(d, shift + c));
    if constexpr (Silu) {
      Vector const power = hn::Min(hn::Set(d, 80.0F), hn::Mul(value, hn::Set(d, -1.44269504F)));
      value = hn::Div(value, hn::Add(power_of_two(power), hn::Set(d, 1.0F)));
    }
    hn::Store(value, d, to + c);
  }
}

/// Of x - centre, or of its square.
template <bool Squares>
HWY_INLINE float sum_about(float const* x, Index count, float centre) {
  Tag const d;
  Vector sums[2] = {hn::Zero(d), hn::Zero(d)};
  Index i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    for (int half = 0; half < 2; ++half) {
      Vector const value = hn::Sub(hn::LoadU(d, x + i + half * lanes), hn::Set(d, centre));
      sums[half] = Squares ? hn::MulAdd(value, value, sums[half]) : hn::Add(value, sums[half]);
    }
  }
  float sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sums[0], sums[1])));
  for (; i < count; ++i) sum += Squares ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
  return sum;
}

template <bool Silu>
void normalize_each(PositionNorm const& norm, float const* from, float* to, Index positions) {
  auto const count = static_cast<float>(norm.length);
  for (Index position = 0; position < positions; ++position, from += norm.channels, to += norm.channels) {
    if (norm.kind == vae::NormKind::group) {
      scale_and_shift<Silu>(norm, from, 1, to);
    } else if (norm.kind == vae::NormKind::rms) {
      scale_and_shift<Silu>(norm, from,
                            norm_factor(norm.kind, sum_about<true>(from, norm.channels, 0), count, norm.eps), to);
    } else {
      for (Index first = 0; first < norm.groups * norm.length; first += norm.length) {
        float const mean = sum_about<false>(from + first, norm.length, 0) / count;
        float const factor = norm_factor(norm.kind, sum_about<true>(from + first, norm.length, mean), count, norm.eps);
        for (Index c = first; c < first + norm.length; ++c) to[c] = (from[c] - mean) * factor;
      }
      std::fill(to + norm.groups * norm.length, to + norm.channels, 0.0F);
      scale_and_shift<Silu>(norm, to, 1, to);
    }
  }
}

}  // namespace

void normalize_vectors(PositionNorm const& norm, float const* from, float* to, Index positions) {
  norm.then_silu ? normalize_each<true>(norm, from, to, positions) : normalize_each<false>(norm, from, to, positions);
}

/// A few positions at a time are summed in float32, about the first of them.
void add_vector_moments(float const* x, Index positions, Index channels, double* moments) {
  Tag const d;
  constexpr Index run = 32, most_channels = 256;
  for (Index first = 0; first < positions; first += run) {
    Index const count = lesser(run, positions - first);
    for (Index begin = 0; begin < channels; begin += most_channels) {
      Index const width = lesser(most_channels, channels - begin);
      float const* const centres = x + first * channels + begin;
      HWY_ALIGN float sums[most_channels] = {}, squares[most_channels] = {};
      for (float const* row = centres + channels; row < centres + count * channels; row += channels) {
        for (Index c = 0; c < width; c += lanes) {
          Vector const value = hn::Sub(hn::Load(d, row + c), hn::Load(d, centres + c));
          hn::Store(hn::Add(value, hn::Load(d, sums + c)), d, sums + c);
          hn::Store(hn::MulAdd(value, value, hn::Load(d, squares + c)), d, squares + c);
        }
      }
      for (Index c = 0; c < width; ++c) {
        double const centre = centres[c], sum = sums[c] + static_cast<double>(count) * centre;
        moments[2 * (begin + c)] += sum;
        moments[2 * (begin + c) + 1] += squares[c] + centre * (sum + sums[c]);
      }
    }
  }
}

void weigh_score_vectors(ScoreBlock const& block) {
  Tag const d;
  Index const pitch = block.rows * lanes, size = ceil_div(block.keys, lanes) * pitch;
  auto const present = hn::FirstN(d, (block.keys - 1) % lanes + 1);
  for (Index row = 0; row < pitch; row += lanes) {
    float* const scores = block.scores + row;
    Vector const before = hn::Load(d, block.peaks + row);
    Vector peak =
        hn::IfThenElse(present, hn::Load(d, scores + size - pitch), hn::Set(d, std::numeric_limits<float>::lowest()));
    hn::Store(peak, d, scores + size - pitch);
    for (Index i = 0; i < size - pitch; i += pitch) peak = hn::Max(peak, hn::Load(d, scores + i));
    peak = hn::Max(before, hn::MaxOfLanes(d, peak));
    hn::Store(peak, d, block.peaks + row);
    hn::Store(power_of_two(hn::Sub(before, peak)), d, block.fades + row);
  }
  for (Index row = 0; row < pitch; row += lanes) {
    float* const scores = block.scores + row;
    Vector const peak = hn::Load(d, block.peaks + row);
    Vector total = hn::Zero(d);
    for (Index i = 0; i < size; i += pitch) {
      Vector const weight = power_of_two(hn::Sub(hn::Load(d, scores + i), peak));
      hn::Store(weight, d, scores + i);
      total = hn::Add(total, weight);
    }
    hn::Store(hn::MulAdd(hn::Load(d, block.totals + row), hn::Load(d, block.fades + row), total), d,
              block.totals + row);
  }
}

void fade_and_add_vectors(float* sums, float const* more, float const* fades, Index vectors, Index rows) {
  Tag const d;
  for (Index vector = 0; vector < vectors; ++vector, sums += rows * lanes, more += rows * lanes) {
    for (Index i = 0; i < rows * lanes; i += lanes)
      hn::Store(hn::MulAdd(hn::Load(d, sums + i), hn::Load(d, fades + i), hn::Load(d, more + i)), d, sums + i);
  }
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(normalize_vectors);
HWY_EXPORT(add_vector_moments);
HWY_EXPORT(weigh_score_vectors);
HWY_EXPORT(fade_and_add_vectors);

void normalize_positions(PositionNorm const& norm, float const* from, float* to, Index positions) {
  HWY_DYNAMIC_DISPATCH(normalize_vectors)(norm, from, to, positions);
}

void add_moments(float const* x, Index positions, Index channels, double* moments) {
  HWY_DYNAMIC_DISPATCH(add_vector_moments)(x, positions, channels, moments);
}

void weigh_scores(ScoreBlock const& block) { HWY_DYNAMIC_DISPATCH(weigh_score_vectors)(block); }

void fade_and_add(float* sums, float const* more, float const* fades, Index vectors, Index rows) {
  HWY_DYNAMIC_DISPATCH(fade_and_add_vectors)(sums, more, fades, vectors, rows);
}

}  // namespace shardops::simd
#endif
