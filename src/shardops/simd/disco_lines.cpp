#include "shardops/simd/disco_lines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/simd/disco_lines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// How many vectors of each of `lines` sums fit in the registers, beside the operands.
constexpr int vectors_for(int lines) {
  constexpr int with_32_registers[] = {8, 8, 8, 6, 4, 4};
  constexpr int with_16_registers[] = {8, 4, 4, 3, 2, 2};
  if (HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128) return 2;
  return (HWY_TARGET == HWY_AVX2 ? with_16_registers : with_32_registers)[lines - 1];
}

template <class T, int Lines, int Vectors>
struct Tile {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Index lanes = hn::MaxLanes(Tag());

  HWY_INLINE Tile() {
#pragma GCC unroll 32
    for (int i = 0; i < Lines * Vectors; ++i) sums[i / Vectors][i % Vectors] = hn::Zero(Tag());
  }

  template <Fold How>
  static HWY_INLINE Vector term(T const* a, T const* b) {
    if constexpr (How == Fold::sum) return hn::Add(hn::LoadU(Tag(), a), hn::LoadU(Tag(), b));
    if constexpr (How == Fold::difference) return hn::Sub(hn::LoadU(Tag(), a), hn::LoadU(Tag(), b));
    return hn::LoadU(Tag(), a);
  }

  /// Adds a term to the first `Fed` lines. The operand of which there are fewer stays in registers.
  template <int Fed, Fold How>
  HWY_INLINE void add(T const* a, T const* b, T const* factors, Index factor_stride) {
    constexpr bool hold_terms = Vectors <= Fed;
    constexpr int held_count = hold_terms ? Vectors : Fed;
    Vector held[held_count];
#pragma GCC unroll 8
    for (int i = 0; i < held_count; ++i) {
      held[i] = hold_terms ? term<How>(a + i * lanes, b + i * lanes) : hn::Set(Tag(), factors[i * factor_stride]);
    }
#pragma GCC unroll 8
    for (int n = 0; n < (hold_terms ? Fed : Vectors); ++n) {
      Vector const other =
          hold_terms ? hn::Set(Tag(), factors[n * factor_stride]) : term<How>(a + n * lanes, b + n * lanes);
#pragma GCC unroll 8
      for (int i = 0; i < held_count; ++i) {
        Vector& sum = hold_terms ? sums[n][i] : sums[i][n];
        sum = hn::MulAdd(held[i], other, sum);
      }
    }
  }

  /// Adds the terms from `first` on, of which those up to terms[Fed - 1] feed `Fed` lines, and later ones fewer.
  template <int Fed, Fold How>
  HWY_INLINE void add_terms(int first, int const* terms, Index const* offsets, T const* factors, T const* in) {
    constexpr int per_term = How == Fold::none ? 1 : 2;
    int const last = terms[Fed - 1];
    for (int i = first; i < last; ++i, offsets += per_term, factors += Fed) {
      add<Fed, How>(in + offsets[0], in + offsets[per_term - 1], factors, 1);
    }
    if constexpr (Fed > 1 && How == Fold::none) add_terms<Fed - 1, How>(last, terms, offsets, factors, in);
  }

  HWY_INLINE void store(T* out, Index const* targets, bool accumulate) {
#pragma GCC unroll 8
    for (int j = 0; j < Lines; ++j) {
      T* const line = out + targets[j];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        T* const to = line + v * lanes;
        hn::StoreU(accumulate ? hn::Add(sums[j][v], hn::LoadU(Tag(), to)) : sums[j][v], Tag(), to);
      }
    }
  }

  Vector sums[Lines][Vectors];
};

template <class T, Fold How>
struct SumJob {
  LineSums const& sums;
  Index const* offsets;
  T const* factors;
  T const* in;
  T* out;

  template <int Lines, int Vectors>
  HWY_INLINE void tile(Index column) const {
    Tile<T, Lines, Vectors> tile;
    tile.template add_terms<Lines, How>(0, sums.terms, offsets, factors, in + column);
    tile.store(out + column, sums.targets, sums.accumulate);
  }
};

template <class T>
struct ProductJob {
  Matrix<T const> a;
  Matrix<T const> b;
  T* out;
  Index const* targets;
  bool accumulate;

  template <int Lines, int Vectors>
  HWY_INLINE void tile(Index column) const {
    Tile<T, Lines, Vectors> tile;
    T const* line = b.data + column;
    for (Index i = 0; i < a.columns; ++i, line += b.stride) {
      tile.template add<Lines, Fold::none>(line, line, a.data + i, a.stride);
    }
    tile.store(out + column, targets, accumulate);
  }
};

/// Covers the columns with whole tiles, and perhaps a half one.
template <class T, int Lines, class Job>
HWY_NOINLINE void sweep(Job const job, Index columns) {
  constexpr int vectors = vectors_for(Lines);
  constexpr Index lanes = Tile<T, Lines, vectors>::lanes;
  static_assert((vectors - vectors / 2) * lanes <= line_overrun);
  Index column = 0;
  for (; columns - column > vectors / 2 * lanes; column += vectors * lanes) job.template tile<Lines, vectors>(column);
  if (column < columns) job.template tile<Lines, vectors / 2>(column);
}

template <class T, int Most = most_lines, class Job>
HWY_INLINE void sweep_lines(Job const& job, Index lines, Index columns) {
  if (lines == Most) return sweep<T, Most>(job, columns);
  if constexpr (Most > 1) sweep_lines<T, Most - 1>(job, lines, columns);
}

template <class T>
void sum_any(LineSums const& sums, Index const* offsets, T const* factors, T const* in, T* out) {
  if (sums.fold == Fold::none) {
    sweep_lines<T>(SumJob<T, Fold::none>{sums, offsets, factors, in, out}, sums.lines, sums.columns);
  } else if (sums.fold == Fold::sum) {
    sweep_lines<T>(SumJob<T, Fold::sum>{sums, offsets, factors, in, out}, sums.lines, sums.columns);
  } else {
    sweep_lines<T>(SumJob<T, Fold::difference>{sums, offsets, factors, in, out}, sums.lines, sums.columns);
  }
}

template <class T>
void multiply_any(Matrix<T const> a, Matrix<T const> b, Matrix<T> c, bool accumulate) {
  Index targets[most_lines];
  for (int j = 0; j < most_lines; ++j) targets[j] = j * c.stride;
  Index const blocks = ceil_div(c.rows, most_lines);
  for (Index block = 0; block < blocks; ++block) {
    Range const rows = even_part(c.rows, blocks, block);
    sweep_lines<T>(ProductJob<T>{a.block(rows), b, c.row(rows.begin), targets, accumulate}, rows.size(), c.columns);
  }
}

void sum_floats(LineSums const& sums, Index const* offsets, float const* factors, float const* in, float* out) {
  sum_any(sums, offsets, factors, in, out);
}
void sum_doubles(LineSums const& sums, Index const* offsets, double const* factors, double const* in, double* out) {
  sum_any(sums, offsets, factors, in, out);
}
void multiply_floats(Matrix<float const> a, Matrix<float const> b, Matrix<float> c, bool accumulate) {
  multiply_any(a, b, c, accumulate);
}
void multiply_doubles(Matrix<double const> a, Matrix<double const> b, Matrix<double> c, bool accumulate) {
  multiply_any(a, b, c, accumulate);
}

}  // namespace
}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(sum_floats);
HWY_EXPORT(sum_doubles);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);

void sum_lines(LineSums const& sums, Index const* offsets, float const* factors, float const* in, float* out) {
  HWY_DYNAMIC_DISPATCH(sum_floats)(sums, offsets, factors, in, out);
}
void sum_lines(LineSums const& sums, Index const* offsets, double const* factors, double const* in, double* out) {
  HWY_DYNAMIC_DISPATCH(sum_doubles)(sums, offsets, factors, in, out);
}
void thin_product(Matrix<float const> a, Matrix<float const> b, Matrix<float> c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(a, b, c, accumulate);
}
void thin_product(Matrix<double const> a, Matrix<double const> b, Matrix<double> c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(a, b, c, accumulate);
}

}  // namespace shardops::simd
#endif
