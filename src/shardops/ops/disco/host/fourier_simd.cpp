#include "shardops/ops/disco/host/fourier_simd.hpp"

#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "shardops/ops/disco/host/complex_lanes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/disco/host/fourier_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "shardops/exec/vectors_simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

template <class R>
struct Spectra {
  using Tag = hn::ScalableTag<R>;
  using Vector = hn::Vec<Tag>;
  static constexpr Tag d{};
  static constexpr Index lanes = hn::MaxLanes(d);
  static constexpr int most_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
  using C = disco::ComplexLanes<R, lanes>;
  using Fft = disco::Fft<R, C>;

  /// Returns which of the two holds the result.
  static HWY_NOINLINE HWY_FLATTEN C* transform(Fft const fft, C* data, C* spare) {
    for (int pass = 0; pass < fft.pass_count; ++pass, std::swap(data, spare))
      fft.run(fft.passes[pass], data, spare, 0, 1);
    return data;
  }

  static void interleave(Matrix<R const> lines, R* vectors) {
    for (Index i = 0; i < lines.columns; i += lanes)
      transpose(lines.data + i, lines.stride, vectors + i * lanes, lanes);
  }

  static void separate(R const* vectors, Matrix<R> lines) {
    for (Index i = 0; i < lines.columns; i += lanes)
      transpose(vectors + i * lanes, lanes, lines.data + i, lines.stride);
  }

  static bool are_tame(R const* values, Index width, R small_share) {
    Vector largest = hn::Zero(d), sum = largest, doubts = largest;
    for (Index i = 0; i < width; ++i) {
      Vector const size = hn::Abs(hn::Load(d, values + i * lanes));
      largest = hn::Max(largest, size);
      sum = hn::Add(sum, size);
    }
    if (!hn::AllTrue(d, hn::Lt(sum, hn::Set(d, std::sqrt(std::numeric_limits<R>::max()))))) return false;
    Vector const small = hn::Mul(largest, hn::Set(d, small_share));
    for (Index i = 0; i < width; ++i) {
      Vector const size = hn::Abs(hn::Load(d, values + i * lanes));
      Vector const doubt = hn::IfThenElse(hn::Eq(size, hn::Zero(d)), hn::Set(d, 1), hn::Set(d, 3));
      doubts = hn::Add(doubts, hn::IfThenElseZero(hn::Lt(size, small), doubt));
    }
    return hn::AllTrue(d, hn::Le(doubts, hn::Set(d, static_cast<R>(3 * width) / 4)));
  }

  static HWY_FLATTEN void analyse(disco::Fft<R> const& tables, R* scratch, SpectrumPlaces<R> const& places) {
    Fft const fft{tables.width, tables.pass_count, tables.passes, tables.roots};
    SpectrumPlaces<R> const to = places;
    C* const data = reinterpret_cast<C*>(scratch);
    for (Index i = fft.is_paired() ? -1 : fft.width - 1; i >= 0; --i) {
      hn::Store(hn::Load(d, scratch + i * lanes), d, scratch + 2 * i * lanes);
      hn::Store(hn::Zero(d), d, scratch + (2 * i + 1) * lanes);
    }
    C const* const result = transform(fft, data, data + round_up(fft.length() + 1, 8));
    for (Index alias = 0; alias < to.aliases; ++alias) {
      auto own = static_cast<int>(alias * to.out_width);
      for (Index f = 0; 2 * f <= to.out_width; ++f, own = own + 1 < fft.width ? own + 1 : 0) {
        C const value = fft.frequency(result, lesser(own, fft.width - own));
        *reinterpret_cast<C*>(to.first + (f * to.aliases + alias) * to.stride) =
            2 * own > fft.width ? value.conj() : value;
      }
    }
  }

  static HWY_FLATTEN R const* synthesise(disco::Fft<R> const& tables, R const* spectrum, R* scratch) {
    Fft const fft{tables.width, tables.pass_count, tables.passes, tables.roots};
    C* const data = reinterpret_cast<C*>(scratch);
    for (int j = 0; j < fft.length(); ++j) data[j] = fft.packed_inverse(reinterpret_cast<C const*>(spectrum), j);
    R* const result = reinterpret_cast<R*>(transform(fft, data, data + round_up(fft.length() + 1, 8)));
    for (Index i = 1; i < fft.width; i += fft.is_paired() ? 2 : 1) {
      R* const to = result + i * lanes;
      hn::Store(fft.is_paired() ? hn::Neg(hn::Load(d, to)) : hn::Load(d, to + i * lanes), d, to);
    }
    return result;
  }

  /// One frequency of all units and vectors.
  template <int Count, bool Imaginary>
  static HWY_NOINLINE void filter_parts(SpectrumSums<R> const& given, FilterParts const& parts, R const* factors,
                                        Index at, R* out) {
    if constexpr (Count > 1) {
      if (parts.count < Count) return filter_parts<Count - 1, Imaginary>(given, parts, factors, at, out);
    }
    SpectrumSums<R> const sums = given;
    Index targets[Count];
    for (int j = 0; j < Count; ++j) targets[j] = parts.filters[j] * sums.vectors * lanes;
    for (Index unit = 0; unit < sums.units; ++unit, out += sums.filters * sums.vectors * lanes) {
      for (Index vector = 0; vector < sums.vectors; ++vector, at += 2 * lanes) {
        Vector re[Count], im[Count];
        HWY_UNROLL(6)
        for (int j = 0; j < Count; ++j) re[j] = im[j] = hn::Zero(d);
        Index term = 0;
        do {
          R const* const in = sums.in + at + sums.offsets[term];
          Vector const x_re = hn::Load(d, in), x_im = hn::Load(d, in + lanes);
          HWY_UNROLL(6)
          for (int j = 0; j < Count; ++j) {
            Vector const factor = hn::Set(d, factors[term * Count + j]);
            re[j] = Imaginary ? hn::NegMulAdd(factor, x_im, re[j]) : hn::MulAdd(factor, x_re, re[j]);
            im[j] = hn::MulAdd(factor, Imaginary ? x_re : x_im, im[j]);
          }
        } while (++term < sums.terms);
        HWY_UNROLL(6)
        for (int j = 0; j < Count; ++j) {
          R* const to = out + vector * lanes + targets[j];
          bool const adds = Imaginary && parts.accumulate;
          hn::Store(adds ? hn::Add(re[j], hn::Load(d, to)) : re[j], d, to);
          hn::Store(adds ? hn::Add(im[j], hn::Load(d, to + sums.out_stride)) : im[j], d, to + sums.out_stride);
        }
      }
    }
  }

  static void filter(SpectrumSums<R> const& sums) {
    R const* factors = sums.factors;
    R* out = sums.out;
    for (Index f = sums.frequencies.begin; f < sums.frequencies.end; ++f, out += 2 * sums.out_stride) {
      for (FilterParts const* parts = sums.parts; parts < sums.parts + sums.part_count; ++parts) {
        if (parts->imaginary) {
          filter_parts<spectrum_tile, true>(sums, *parts, factors, f * sums.in_stride, out);
        } else {
          filter_parts<spectrum_tile, false>(sums, *parts, factors, f * sums.in_stride, out);
        }
        factors += sums.terms * parts->count;
      }
    }
  }

  template <int Rows, int Vectors, bool HasLanes>
  static HWY_INLINE void multiply_tile(VectorProduct<R> const& p, Index row, Index first) {
    Vector sums[Rows * Vectors];
    HWY_UNROLL(24)
    for (Vector& sum : sums) sum = hn::Zero(d);
    R const* a = p.a + row * p.row_stride;
    R const* b = p.b + first * p.b_stride;
    Index terms = p.terms;
    do {
      Vector right[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) right[v] = hn::Load(d, b + v * p.b_stride);
      HWY_UNROLL(6)
      for (int i = 0; i < Rows; ++i) {
        Vector const left = HasLanes ? hn::Load(d, a + i * p.row_stride) : hn::Set(d, a[i * p.row_stride]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[i * Vectors + v] = hn::MulAdd(left, right[v], sums[i * Vectors + v]);
      }
      a += p.term_stride, b += p.b_term_stride;
    } while (--terms > 0);
    R* to = p.c + first * p.c_stride + row * p.c_row_stride;
    HWY_UNROLL(6)
    for (int i = 0; i < Rows; ++i, to += p.c_row_stride) {
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) {
        Vector const sum = sums[i * Vectors + v];
        hn::Store(p.accumulate ? hn::Add(sum, hn::Load(d, to + v * p.c_stride)) : sum, d, to + v * p.c_stride);
      }
    }
  }

  template <int Vectors, bool HasLanes>
  static HWY_NOINLINE void multiply_vectors(VectorProduct<R> const& given, Index first) {
    VectorProduct<R> const p = given;
    Index const rows = round_up(p.rows, 2);
    for (; first + Vectors <= p.vectors; first += Vectors) {
      Index row = 0;
      for (; row + 6 <= rows && row + 8 != rows; row += 6) multiply_tile<6, Vectors, HasLanes>(p, row, first);
      for (; row + 4 <= rows; row += 4) multiply_tile<4, Vectors, HasLanes>(p, row, first);
      if (row < rows) multiply_tile<2, Vectors, HasLanes>(p, row, first);
    }
    if constexpr (Vectors > 1) {
      if (first < p.vectors) multiply_vectors<Vectors / 2, HasLanes>(given, first);
    }
  }

  static void multiply(VectorProduct<R> const& product) {
    (product.a_has_lanes ? multiply_vectors<most_vectors, true> : multiply_vectors<most_vectors, false>)(product, 0);
  }

  static constexpr FourierKernels<R> kernels{interleave, separate, are_tame, analyse, synthesise, filter, multiply};
};

}  // namespace

auto all_fourier_kernels() { return std::tuple(Spectra<float>::kernels, Spectra<double>::kernels); }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(all_fourier_kernels);

template <class R>
FourierKernels<R> fourier_kernels() {
  return std::get<FourierKernels<R>>(HWY_DYNAMIC_DISPATCH(all_fourier_kernels)());
}

template FourierKernels<float> fourier_kernels();
template FourierKernels<double> fourier_kernels();

}  // namespace shardops::simd
#endif
