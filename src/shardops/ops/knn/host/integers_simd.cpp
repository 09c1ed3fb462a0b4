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

constexpr Index lanes = hwy::HWY_NAMESPACE::MaxLanes(hwy::HWY_NAMESPACE::ScalableTag<float>());
constexpr Index panel_width = 2 * lanes;
constexpr int tile_rows = HWY_TARGET == HWY_AVX3 ? 10 : 6;
static_assert(rows_per_word % tile_rows == 0);

/// In Highway's own type, which may alias, GCC keeps copies of the sums that do not fit the registers.
using Quads = Quad __attribute__((vector_size(lanes * sizeof(Quad))));
using Floats = float __attribute__((vector_size(sizeof(Quads))));

template <class Vector, class T>
HWY_INLINE Vector load(T const* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

/// A quad's four products go into one sum of 32 bits, as with AVX-512 VNNI, which is no target of its own.
struct WideSums {
  static constexpr Index run = Index{1} << 20;

  static HWY_INLINE Quads add(Quads sum, Quads row, Quads query) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(row), "v"(query));
#else
    for (int shift = 0; shift < 32; shift += 8)
      sum += (row >> shift & 0xff) * (((query >> shift & 0xff) ^ 0x80) - 0x80);
#endif
    return sum;
  }
  static HWY_INLINE Quads widened(Quads sum) { return sum; }
  static Quad start(int low, int high) { return low + high; }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// They go into two sums of 16 bits. Those may wrap round on the way, as long as they fit at the end of a run.
struct NarrowSums {
  static constexpr Index run = rounding_block / 4;

  static HWY_INLINE Quads add(Quads sum, Quads row, Quads query) {
    Quads products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(row), "v"(query));
    return sum;
  }
  static HWY_INLINE Quads widened(Quads sum) {
    static constexpr Quads ones = Quads{} + 0x10001;
    asm("vpmaddwd %1, %0, %0" : "+v"(sum) : "m"(ones));
    return sum;
  }
  static Quad start(int low, int high) { return static_cast<Quad>(static_cast<unsigned>(high) << 16 | (low & 0xffff)); }
};
#endif

/// The compiler turns loops over so many partial results into vectors.
constexpr int partials = 16;

HWY_INLINE float total(float const (&values)[partials]) {
  float sum = 0;
  for (float const value : values) sum += value;
  return sum;
}

float centre(float const* row, float scale, float const* center, float gain, float const* direction, Index count,
             float* to) {
  for (Index i = 0; i < count; ++i) to[i] = (scale * row[i] - center[i]) * gain;
  std::fill(to + count, to + round_up(count, rounding_block), 0.0F);
  float const* const other = direction != nullptr ? direction : to;
  float sums[partials] = {};
  for (Index first = 0; first < count; first += partials) {
#pragma GCC unroll 1
    for (int i = 0; i < partials; ++i) sums[i] += to[first + i] * other[first + i];
  }
  return total(sums);
}

HWY_INLINE void add_and_subtract(float const* __restrict from, Index half, float* __restrict to) {
  for (Index i = 0; i < half; ++i) {
    to[i] = from[2 * i] + from[2 * i + 1];
    to[half + i] = from[2 * i] - from[2 * i + 1];
  }
}

/// Flips signs, and then applies the orthogonal Walsh-Hadamard transform of 2^`levels` values.
void rotate(float* values, float* spare, float const* signs, int levels) {
  Index const count = Index{1} << levels;
  auto const scale = static_cast<float>(1 / std::sqrt(static_cast<double>(count)));
  float* from = levels % 2 == 0 ? values : spare;
  float* to = levels % 2 == 0 ? spare : values;
  for (Index i = 0; i < count; ++i) from[i] = values[i] * (signs[i] * scale);
  for (int level = 0; level < levels; ++level, std::swap(from, to)) add_and_subtract(from, count / 2, to);
}

/// The least unit with which nothing overflows.
template <class Sums>
float unit_for(float const* values, Index count, bool is_query) {
  constexpr bool is_narrow = Sums::run < WideSums::run;
  float largest[partials] = {}, most_squares = 0;
  for (Index first = 0; first < count; first += rounding_block) {
    float squares[partials] = {};
    for (float const* some = values + first; some < values + first + rounding_block; some += partials) {
#pragma GCC unroll 1
      for (int i = 0; i < partials; ++i) {
        largest[i] = greater(largest[i], std::abs(some[i]));
        squares[i] += some[i] * some[i];
      }
    }
    float halves[2] = {};
    for (int i = 0; i < partials; ++i) halves[i / 2 % 2] += squares[i];
    most_squares = greater(most_squares, greater(halves[0], halves[1]));
  }
  float unit = greater(*std::max_element(largest, largest + partials) / 127, 0x1p-45F);
  if (!is_narrow) return unit;
  // Rounding adds at most 2.9 to the length of a sum's 32 values, and 181^2 fits 16 bits.
  unit = greater(unit, std::sqrt(most_squares) / 178);
  // Two products with unsigned bytes are added with saturation, which two values of 128 in all cannot reach.
  for (Index i = 0; is_query && i < count; i += 2)
    unit = greater(unit, (std::abs(values[i]) + std::abs(values[i + 1])) / 127);
  return unit;
}

template <class Sums>
Rounded round_values(float* values, float* spare, float const* signs, Index quads, bool is_query, Quad* to) {
  Index const count = 4 * quads;
  int const levels = 63 - __builtin_clzll(count);
  rotate(values, spare, signs, levels);
  if (Index const rest = count - (Index{1} << levels); rest > 0) rotate(values + rest, spare, signs + rest, levels);
  float const unit = unit_for<Sums>(values, count, is_query), scale = 1 / unit;
  float squares[partials] = {}, errors[partials] = {};
  float* __restrict const rounded = spare;
  for (Index first = 0; first < count; first += partials) {
#pragma GCC unroll 1
    for (int i = 0; i < partials; ++i) {
      constexpr float no_fraction = 0x1.8p23F;
      float const exact = values[first + i] * scale, whole = exact + no_fraction - no_fraction;
      rounded[first + i] = whole;
      squares[i] += whole * whole;
      errors[i] += (exact - whole) * (exact - whole);
    }
  }
  auto* const bytes = reinterpret_cast<std::uint8_t*>(to);
  int const offset = is_query ? 0 : 128;
  for (Index i = 0; i < count; ++i) bytes[i] = static_cast<std::uint8_t>(static_cast<int>(rounded[i]) + offset);
  // The margins cover every rounding of a float, from the centring to the comparison, and every underflow.
  float const length = 1.001F * std::sqrt(total(squares));
  return {unit, length, 1.001F * std::sqrt(total(errors)) + 1e-5F * length + 1e-3F};
}

template <class Sums>
Index packed_size(Index quads) {
  return quads + ceil_div(quads, Sums::run);
}

/// A run of quads follows what its sums start from, which takes out the 128 in a row's values.
template <class Sums>
void pack_query(Quad const* query, Index quads, Index place, Quad* panels) {
  Quad* to = panels + (place - place % panel_width) * packed_size<Sums>(quads) + place % panel_width;
  auto const* const bytes = reinterpret_cast<std::int8_t const*>(query);
  for (Index first = 0; first < quads; first += Sums::run) {
    Index const end = lesser(first + Sums::run, quads);
    int halves[2] = {};
    for (Index i = 4 * first; i < 4 * end; ++i) halves[i / 2 % 2] -= 128 * bytes[i];
    *to = Sums::start(halves[0], halves[1]);
    to += panel_width;
    for (Index i = first; i < end; ++i, to += panel_width) *to = query[i];
  }
}

template <class Sums, int... Row>
HWY_NOINLINE void multiply_tile(Matrix<Quad const> const& all, Index first_row, Quad const* queries, char const* wanted,
                                Index wanted_step, Quads (&totals)[2][tile_rows],
                                std::integer_sequence<int, Row...> /*rows*/) {
  Index const pitch = all.stride;
  Quad const* rows = all.row(first_row);
  Quad const* const row_end = rows + all.columns;
  ((totals[0][Row] = totals[1][Row] = Quads{}), ...);
  do {
    Quad const* const end = rows + lesser<Index>(Sums::run, row_end - rows);
    Quads left_sums[tile_rows], right_sums[tile_rows];
    ((left_sums[Row] = load<Quads>(queries), right_sums[Row] = load<Quads>(queries + lanes)), ...);
    queries += panel_width;
    do {
      Quads const left = load<Quads>(queries), right = load<Quads>(queries + lanes);
      Quads quad;
      ((quad = Quads{} + rows[Row * pitch], left_sums[Row] = Sums::add(left_sums[Row], quad, left),
        right_sums[Row] = Sums::add(right_sums[Row], quad, right)),
       ...);
      queries += panel_width;
      __builtin_prefetch(wanted, 0, 2);
      wanted += wanted_step;
    } while (++rows != end);
    ((totals[0][Row] += Sums::widened(left_sums[Row]), totals[1][Row] += Sums::widened(right_sums[Row])), ...);
  } while (rows != row_end);
}

/// The bits of a tile's rows, for a vector of queries.
HWY_INLINE Quads compare(Quads const (&products)[tile_rows], RowTerms const* rows, Matrix<float const> const& queries,
                         Index first) {
  Floats terms[4];
  for (int i = 0; i < 4; ++i) terms[i] = load<Floats>(&queries(i, first));
  Quads bits{};
#pragma GCC unroll 10
  for (int row = tile_rows - 1; row >= 0; --row) {
    Floats upper = __builtin_convertvector(products[row], Floats) * rows[row].unit;
    for (int i = 0; i < 3; ++i) upper += terms[i] * rows[row].terms[i];
    bits = bits + bits - (upper >= terms[3]);
  }
  return bits;
}

template <class Sums>
Index filter(IntegerFilter const& given) {
  IntegerFilter const work = given;
  Index const size = packed_size<Sums>(work.rows.columns), words = ceil_div(work.rows.rows, rows_per_word);
  Index const columns = work.query_terms.columns;
  for (Index word = 0; word < words; ++word) std::fill_n(work.hits.row(word), columns, 0);
  Index const steps = ceil_div(work.rows.rows, tile_rows) * columns / panel_width * work.rows.columns;
  Index const wanted_step = lesser<Index>(work.wanted_bytes / steps, 64);
  char const* wanted = work.wanted;
  for (Index row = 0; row < work.rows.rows; row += tile_rows) {
    Quad const present = (1 << lesser<Index>(tile_rows, work.rows.rows - row)) - 1;
    for (Index first = 0; first < columns; first += panel_width) {
      Quads products[2][tile_rows];
      multiply_tile<Sums>(work.rows, row, work.panels + first * size, wanted, wanted_step, products,
                          std::make_integer_sequence<int, tile_rows>());
      wanted += wanted_step * work.rows.columns;
      for (Index half = 0; half < 2; ++half) {
        std::uint32_t* const word = &work.hits(row / rows_per_word, first + half * lanes);
        Quads const found =
            compare(products[half], work.row_terms + row, work.query_terms, first + half * lanes) & present;
        Quads const bits = load<Quads>(word) | found << static_cast<int>(row % rows_per_word);
        std::memcpy(word, &bits, sizeof bits);
      }
    }
  }
  Index count = 0;
  for (Index word = 0; word < words; ++word) {
    for (Index j = 0; j < columns; ++j) count += __builtin_popcount(work.hits(word, j));
  }
  return count;
}

template <class Sums>
IntegerKernels kernels_with(bool pay) {
  return {pay, panel_width, packed_size<Sums>, centre, round_values<Sums>, pack_query<Sums>, filter<Sums>};
}

}  // namespace

IntegerKernels find_integer_kernels() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni") ? kernels_with<WideSums>(true) : kernels_with<NarrowSums>(true);
#elif HWY_TARGET == HWY_AVX2
  return kernels_with<NarrowSums>(true);
#else
  return kernels_with<WideSums>(false);
#endif
}

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(find_integer_kernels);

IntegerKernels integer_kernels() { return HWY_DYNAMIC_DISPATCH(find_integer_kernels)(); }

}  // namespace shardops::simd
#endif
