#include "shardops/ops/disco/host/lines_simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/ops/disco/host/lines_simd.cpp"
#include <hwy/cache_control.h>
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

constexpr bool joins_odd_lines = HWY_TARGET == HWY_AVX3;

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
    constexpr int held_count = lesser(Vectors, Fed);
    constexpr int other_count = greater(Vectors, Fed);
    Vector held[held_count];
#pragma GCC unroll 8
    for (int i = 0; i < held_count; ++i) {
      held[i] = hold_terms ? term<How>(a + i * lanes, b + i * lanes) : hn::Set(Tag(), factors[i * factor_stride]);
    }
#pragma GCC unroll 8
    for (int n = 0; n < other_count; ++n) {
      Vector const other =
          hold_terms ? hn::Set(Tag(), factors[n * factor_stride]) : term<How>(a + n * lanes, b + n * lanes);
#pragma GCC unroll 8
      for (int i = 0; i < held_count; ++i) {
        Vector& sum = hold_terms ? sums[n][i] : sums[i][n];
        sum = hn::MulAdd(held[i], other, sum);
      }
    }
  }

  /// Adds the sum of two loads to the first `Even` lines, and their difference to the rest.
  template <int Even>
  HWY_INLINE void add_both(T const* a, T const* b, T const* factors) {
    Vector folded[2][Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      Vector first = hn::LoadU(Tag(), a + v * lanes);
      Vector second = hn::LoadU(Tag(), b + v * lanes);
#if HWY_TARGET == HWY_AVX3
      // Or else GCC loads them again for their second use.
      asm("" : "+v"(first.raw), "+v"(second.raw));
#endif
      folded[0][v] = hn::Add(first, second);
      folded[1][v] = hn::Sub(first, second);
    }
#pragma GCC unroll 16
    for (int j = 0; j < Lines; ++j) {
      Vector const factor = hn::Set(Tag(), factors[j]);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[j][v] = hn::MulAdd(folded[j < Even ? 0 : 1][v], factor, sums[j][v]);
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
#pragma GCC unroll 16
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

template <class T, Fold How, int Odd = 0>
struct SumTiles {
  static constexpr int vectors(int lines) { return Odd == 0 ? vectors_for(lines) : lesser(4, 31 / (lines + Odd + 2)); }

  LineSums const& sums;
  Index const* offsets;
  T const* factors;
  T const* in;
  T* out;

  template <int Lines, int Vectors>
  HWY_INLINE void tile(Index column) const {
    Tile<T, Lines + Odd, Vectors> tile;
    Index const shared = Odd > 0 ? sums.terms[Lines] : 0;
    for (Index i = 0; i < shared; ++i) {
      tile.template add_both<Lines>(in + column + offsets[2 * i], in + column + offsets[2 * i + 1],
                                    factors + i * (Lines + Odd));
    }
    tile.template add_terms<Lines, How>(shared, sums.terms, offsets + 2 * shared, factors + shared * (Lines + Odd),
                                        in + column);
    tile.store(out + column, sums.targets, sums.accumulate);
  }
};

/// Its lines are channels, which share the search for the seam.
template <class T>
struct CircleTiles {
  static constexpr int vectors(int /*lines*/) { return 2; }

  LineSums const& sums;
  Index const* offsets;
  T const* factors;
  Matrix<T const> in;
  T* out;
  Index const* targets;

  template <int Lines, int Vectors>
  HWY_INLINE void tile(Index column) const {
    hn::ScalableTag<T> const tag;
    Tile<T, Lines, Vectors> tile;
    for (Index i = 0; i < sums.terms[0]; ++i) {
      auto const factor = hn::Set(tag, factors[i]);
#pragma GCC unroll 2
      for (int v = 0; v < Vectors; ++v) {
        // As unsigned numbers, so that there is no branch to mispredict.
        auto const place = static_cast<std::size_t>(offsets[2 * i + 1] + column + v * tile.lanes);
        T const* const from = in.data + offsets[2 * i] + lesser(place, place - sums.columns);
#pragma GCC unroll 8
        for (int j = 0; j < Lines; ++j) {
          tile.sums[j][v] = hn::MulAdd(hn::LoadU(tag, from + j * in.stride), factor, tile.sums[j][v]);
        }
      }
    }
    tile.store(out + column, targets, sums.accumulate);
  }
};

template <class T>
struct ProductTiles {
  static constexpr int vectors(int lines) { return vectors_for(lines); }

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
template <class T, int Lines, class Tiles>
HWY_NOINLINE void sweep(Tiles const tiles, Index columns) {
  constexpr int vectors = Tiles::vectors(Lines);
  constexpr Index lanes = Tile<T, Lines, vectors>::lanes;
  static_assert(lanes <= most_lanes && (vectors - vectors / 2) * lanes <= line_overrun);
  Index column = 0;
  for (; columns - column > vectors / 2 * lanes; column += vectors * lanes) tiles.template tile<Lines, vectors>(column);
  if (column < columns) tiles.template tile<Lines, vectors / 2>(column);
}

template <class T, int Most = most_lines, class Tiles>
HWY_INLINE void sweep_lines(Tiles const& tiles, Index lines, Index columns) {
  if (lines == Most) return sweep<T, Most>(tiles, columns);
  if constexpr (Most > 1) sweep_lines<T, Most - 1>(tiles, lines, columns);
}

template <class T, int Odd>
HWY_INLINE void sum_even(LineSums const& sums, Index const* offsets, T const* factors, T const* in, T* out) {
  if constexpr (Odd > 0) {
    if (sums.odd_lines < Odd) return sum_even<T, Odd - 1>(sums, offsets, factors, in, out);
  }
  sweep_lines<T>(SumTiles<T, Fold::sum, Odd>{sums, offsets, factors, in, out}, sums.lines - Odd, sums.columns);
}

template <class T>
void sum_any(LineSums const& sums, Index const* offsets, T const* factors, T const* in, T* out) {
  if (sums.fold == Fold::none) {
    sweep_lines<T>(SumTiles<T, Fold::none>{sums, offsets, factors, in, out}, sums.lines, sums.columns);
  } else if (sums.fold == Fold::sum) {
    sum_even<T, joins_odd_lines ? most_odd_lines : 0>(sums, offsets, factors, in, out);
  } else {
    sweep_lines<T>(SumTiles<T, Fold::difference>{sums, offsets, factors, in, out}, sums.lines, sums.columns);
  }
}

/// Makes the rows of `out` in even blocks, each by what `tiles_for(rows, targets)` gives.
template <class T, class TilesFor>
HWY_INLINE void sweep_rows(Matrix<T> out, TilesFor const& tiles_for) {
  Index targets[most_lines];
  for (int j = 0; j < most_lines; ++j) targets[j] = j * out.stride;
  Index const blocks = ceil_div(out.rows, most_lines);
  for (Index block = 0; block < blocks; ++block) {
    Range const rows = even_part(out.rows, blocks, block);
    sweep_lines<T>(tiles_for(rows, targets), rows.size(), out.columns);
  }
}

template <class T>
void multiply_any(Matrix<T const> a, Matrix<T const> b, Matrix<T> c, bool accumulate) {
  sweep_rows(c, [&](Range rows, Index const* targets) {
    return ProductTiles<T>{a.block(rows), b, c.row(rows.begin), targets, accumulate};
  });
}

template <class T>
void circle_any(LineSums const& sums, Index const* offsets, T const* factors, Matrix<T const> in, Matrix<T> out) {
  sweep_rows(out, [&](Range rows, Index const* targets) {
    return CircleTiles<T>{sums, offsets, factors, in.block(rows), out.row(rows.begin) + sums.targets[0], targets};
  });
}

template <class T>
void stream_any(T const* from, T bias, Index count, T* to) {
  hn::ScalableTag<T> const tag;
  constexpr Index lanes = hn::MaxLanes(tag);
  Index i = 0;
  for (; i < count && reinterpret_cast<std::uintptr_t>(to + i) % (lanes * sizeof(T)) != 0; ++i) to[i] = from[i] + bias;
  for (; i + lanes <= count; i += lanes) hn::Stream(hn::Add(hn::LoadU(tag, from + i), hn::Set(tag, bias)), tag, to + i);
  for (; i < count; ++i) to[i] = from[i] + bias;
}

bool can_join() { return joins_odd_lines; }
constexpr auto& stream_floats = stream_any<float>;
constexpr auto& stream_doubles = stream_any<double>;
constexpr auto& sum_floats = sum_any<float>;
constexpr auto& sum_doubles = sum_any<double>;
constexpr auto& circle_floats = circle_any<float>;
constexpr auto& circle_doubles = circle_any<double>;
constexpr auto& multiply_floats = multiply_any<float>;
constexpr auto& multiply_doubles = multiply_any<double>;

}  // namespace
}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(can_join);
HWY_EXPORT(stream_floats);
HWY_EXPORT(stream_doubles);
HWY_EXPORT(sum_floats);
HWY_EXPORT(sum_doubles);
HWY_EXPORT(circle_floats);
HWY_EXPORT(circle_doubles);
HWY_EXPORT(multiply_floats);
HWY_EXPORT(multiply_doubles);

bool odd_lines_can_join() { return HWY_DYNAMIC_DISPATCH(can_join)(); }

void sum_lines(LineSums const& sums, Index const* offsets, float const* factors, float const* in, float* out) {
  HWY_DYNAMIC_DISPATCH(sum_floats)(sums, offsets, factors, in, out);
}
void sum_lines(LineSums const& sums, Index const* offsets, double const* factors, double const* in, double* out) {
  HWY_DYNAMIC_DISPATCH(sum_doubles)(sums, offsets, factors, in, out);
}
void sum_circles(LineSums const& sums, Index const* offsets, float const* factors, Matrix<float const> in,
                 Matrix<float> out) {
  HWY_DYNAMIC_DISPATCH(circle_floats)(sums, offsets, factors, in, out);
}
void sum_circles(LineSums const& sums, Index const* offsets, double const* factors, Matrix<double const> in,
                 Matrix<double> out) {
  HWY_DYNAMIC_DISPATCH(circle_doubles)(sums, offsets, factors, in, out);
}
void thin_product(Matrix<float const> a, Matrix<float const> b, Matrix<float> c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_floats)(a, b, c, accumulate);
}
void thin_product(Matrix<double const> a, Matrix<double const> b, Matrix<double> c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_doubles)(a, b, c, accumulate);
}

void stream_line(float const* from, float bias, Index count, float* to) {
  HWY_DYNAMIC_DISPATCH(stream_floats)(from, bias, count, to);
}
void stream_line(double const* from, double bias, Index count, double* to) {
  HWY_DYNAMIC_DISPATCH(stream_doubles)(from, bias, count, to);
}
void finish_streams() { hwy::FlushStream(); }

}  // namespace shardops::simd
#endif
