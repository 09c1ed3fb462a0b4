#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "shardops/exec/gemm/packed_bfloat16_simd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardops::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr Index block_pairs = block_side / 2;

/// A lane for each pair of neighbours.
template <class D>
HWY_INLINE hn::Vec<D> load_pairs(D d, bfloat16 const* from) {
#if HWY_TARGET == HWY_SCALAR
  std::uint32_t pair = 0;
  std::memcpy(&pair, from, sizeof pair);
  return hn::Set(d, pair);
#else
  return hn::BitCast(d, hn::LoadU(hn::Repartition<std::uint16_t, D>(), &from->bits));
#endif
}

/// Of a matrix of pairs. The stride is in values.
template <Index Rows, Index Columns>
HWY_INLINE void transpose_pairs(bfloat16 const* from, Index stride, bfloat16* to) {
#if HWY_TARGET == HWY_SCALAR
  for (Index i = 0; i < Rows; ++i) {
    for (Index j = 0; j < Columns; ++j) std::copy_n(from + i * stride + 2 * j, 2, to + 2 * (j * Rows + i));
  }
#else
  hn::Full128<std::uint32_t> const d;
  hn::Full128<std::uint64_t> const halves;
  hn::Full128<std::uint16_t> const values;
  for (Index i = 0; i < Rows; i += 4) {
    for (Index j = 0; j < Columns; j += 4) {
      auto const row = [&](Index n) HWY_ATTR { return load_pairs(d, from + (i + n) * stride + 2 * j); };
      auto const store_two = [&](Index n, auto upper_rows, auto lower_rows) HWY_ATTR {
        auto const upper = hn::BitCast(halves, upper_rows), lower = hn::BitCast(halves, lower_rows);
        bfloat16* const column = to + 2 * ((j + n) * Rows + i);
        hn::StoreU(hn::BitCast(values, hn::InterleaveLower(halves, upper, lower)), values, &column->bits);
        hn::StoreU(hn::BitCast(values, hn::InterleaveUpper(halves, upper, lower)), values, &column[2 * Rows].bits);
      };
      auto const r0 = row(0), r1 = row(1), r2 = row(2), r3 = row(3);
      store_two(0, hn::InterleaveLower(d, r0, r1), hn::InterleaveLower(d, r2, r3));
      store_two(2, hn::InterleaveUpper(d, r0, r1), hn::InterleaveUpper(d, r2, r3));
    }
  }
#endif
}

/// [32 terms, 32 lines] becomes [16, 32 lines, 2].
HWY_INLINE void interleave_terms(bfloat16 const* from, Index stride, bfloat16* to) {
  hn::CappedTag<std::uint16_t, block_side> const d;
  for (Index term = 0; term < block_side; term += 2) {
    for (Index line = 0; line < block_side; line += hn::MaxLanes(d)) {
      bfloat16 const* const even = from + term * stride + line;
      hn::StoreInterleaved2(hn::LoadU(d, &even->bits), hn::LoadU(d, &even[stride].bits), d,
                            &to[term * block_side + 2 * line].bits);
    }
  }
}

HWY_INLINE void pack_block(Side side, bool rows_are_lines, bfloat16 const* from, Index stride, bfloat16* to) {
  if (rows_are_lines && side == Side::left) {
    for (Index i = 0; i < block_side; ++i) std::memcpy(to + i * block_side, from + i * stride, block_side * sizeof *to);
  } else if (rows_are_lines) {
    transpose_pairs<block_side, block_pairs>(from, stride, to);
  } else if (side == Side::right) {
    interleave_terms(from, stride, to);
  } else {
    alignas(64) bfloat16 pairs[block_values];
    interleave_terms(from, stride, pairs);
    transpose_pairs<block_pairs, block_side>(pairs, 2 * block_side, to);
  }
}

/// Adds a corner of a block of sums to c.
HWY_INLINE void add_sums(float const* sums, Matrix<float> const& c, float alpha, float beta) {
  hn::ScalableTag<float> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  auto const add = [&](float const* from, float* to) HWY_ATTR {
    auto const scaled = hn::Mul(hn::Load(d, from), hn::Set(d, alpha));
    hn::StoreU(beta == 0 ? scaled : hn::MulAdd(hn::LoadU(d, to), hn::Set(d, beta), scaled), d, to);
  };
  for (Index i = 0; i < c.rows; ++i, sums += block_side) {
    if (c.columns == block_side) {
      for (Index j = 0; j < block_side; j += lanes) add(sums + j, c.row(i) + j);
      continue;
    }
    // The same arithmetic at the edge, so that equal lines give equal bits.
    float row[block_side] = {};
    if (beta != 0) std::copy_n(c.row(i), c.columns, row);
    for (Index j = 0; j < block_side; j += lanes) add(sums + j, row + j);
    std::copy_n(row, c.columns, c.row(i));
  }
}

}  // namespace

/// Returns the least biased exponent of a value that is not 0, or 256.
int pack_blocks(Side side, bool rows_are_lines, Matrix<bfloat16 const> const& from, bfloat16* to, Index line_stride) {
  hn::ScalableTag<std::uint16_t> const d;
  constexpr Index lanes = hn::MaxLanes(d);
  auto least = hn::Set(d, 0xffff);
  for (Index i = 0; i < from.rows; i += block_side) {
    for (Index j = 0; j < from.columns; j += block_side) {
      auto part = from.block({i, lesser(i + block_side, from.rows)}, {j, lesser(j + block_side, from.columns)});
      bfloat16 filled[block_values];
      if (part.rows < block_side || part.columns < block_side) {
        std::fill_n(filled, block_values, bfloat16());
        for (Index row = 0; row < part.rows; ++row) std::copy_n(part.row(row), part.columns, filled + row * block_side);
        part = {filled, block_side, block_side};
      }
      bfloat16* const block =
          to + (rows_are_lines ? i * line_stride + j * block_side : j * line_stride + i * block_side);
      pack_block(side, rows_are_lines, part.data, part.stride, block);
      for (Index k = 0; k < block_values; k += lanes) {
        // Doubling drops the sign, and one less takes a zero to the top.
        auto const bits = hn::LoadU(d, &block[k].bits);
        least = hn::Min(least, hn::Sub(hn::Add(bits, bits), hn::Set(d, 1)));
      }
    }
  }
  std::uint16_t each[lanes];
  hn::StoreU(least, d, each);
  return (*std::min_element(each, each + lanes) + 1) >> 8;
}

void multiply_portably(bfloat16 const* left, bfloat16 const* right, Index blocks, float* sums) {
  hn::ScalableTag<float> const d;
  hn::RebindToUnsigned<decltype(d)> const pairs;
  constexpr Index lanes = hn::MaxLanes(d);
  constexpr int rows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 8 : 4;
  auto const low = [&](auto both) HWY_ATTR { return hn::BitCast(d, hn::ShiftLeft<16>(both)); };
  auto const high = [&](auto both) HWY_ATTR { return hn::BitCast(d, hn::And(both, hn::Set(pairs, 0xffff0000U))); };
  for (Index column = 0; column < block_side; column += 2 * lanes) {
    for (Index row = 0; row < block_side; row += rows) {
      hn::Vec<decltype(d)> totals[2 * rows];
      HWY_UNROLL(16)
      for (auto& total : totals) total = hn::Zero(d);
      for (Index block = 0; block < blocks; ++block) {
        bfloat16 const* const a = left + block * block_values + row * block_side;
        bfloat16 const* const b = right + block * block_values + 2 * column;
        HWY_UNROLL(1)
        for (Index term = 0; term < block_side; term += 2) {
          auto const first = load_pairs(pairs, b + term * block_side);
          auto const second = load_pairs(pairs, b + term * block_side + 2 * lanes);
          HWY_UNROLL(8)
          for (int i = 0; i < rows; ++i) {
            std::uint32_t pair = 0;
            std::memcpy(&pair, a + i * block_side + term, sizeof pair);
            auto const even = low(hn::Set(pairs, pair)), odd = high(hn::Set(pairs, pair));
            totals[2 * i] = hn::MulAdd(odd, high(first), hn::MulAdd(even, low(first), totals[2 * i]));
            totals[2 * i + 1] = hn::MulAdd(odd, high(second), hn::MulAdd(even, low(second), totals[2 * i + 1]));
          }
        }
      }
      HWY_UNROLL(16)
      for (int n = 0; n < 2 * rows; ++n) {
        hn::Store(totals[n], d, sums + (row + n / 2) * block_side + column + n % 2 * lanes);
      }
    }
  }
}

/// 32 rows of a run of terms stay in the level-1 cache, while a group of columns streams past them from the second.
void multiply_blocks(Bfloat16Unit const& unit, PackedFactor const& left, PackedFactor const& right,
                     Matrix<float> const& c, float alpha, float beta) {
  auto const even_piece = [](Index size, Index most) {
    return round_up(ceil_div(size, ceil_div(size, most / block_side * block_side)), block_side);
  };
  Index const run = even_piece(left.depth(), 512);
  Index const group = even_piece(c.columns, cached_factor_bytes / (run * Index{sizeof(bfloat16)}));
  alignas(64) float sums[block_values];
  for (Index first = 0; first < c.columns; first += group) {
    for (Index term = 0; term < left.depth(); term += run) {
      Index const blocks = ceil_div(lesser(run, left.depth() - term), block_side);
      for (Index i = 0; i < c.rows; i += block_side) {
        for (Index j = first; j < lesser(first + group, c.columns); j += block_side) {
          auto const part = c.block({i, lesser(i + block_side, c.rows)}, {j, lesser(j + block_side, c.columns)});
          for (Index row = 0; row < part.rows; ++row) {
            // Into the level-2 cache, as the first is full.
            __builtin_prefetch(part.row(row), 0, 2);
            __builtin_prefetch(part.row(row) + part.columns / 2, 0, 2);
            __builtin_prefetch(part.row(row) + part.columns - 1, 0, 2);
          }
          unit.multiply(left.block(i, term), right.block(j, term), blocks, sums);
          add_sums(sums, part, alpha, term == 0 ? beta : 1);
        }
      }
    }
  }
}

Bfloat16Unit portable_unit() { return {"portable", multiply_portably}; }

}  // namespace shardops::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardops::simd {

HWY_EXPORT(pack_blocks);
HWY_EXPORT(multiply_blocks);
HWY_EXPORT(portable_unit);

Bfloat16Unit portable_bfloat16_unit() { return HWY_DYNAMIC_DISPATCH(portable_unit)(); }

Bfloat16Unit best_bfloat16_unit() {
  auto const& native = native_bfloat16_units();
  return native.empty() ? portable_bfloat16_unit() : native.front();
}

void PackedFactor::pack(Matrix<bfloat16 const> part, Factor part_is, Index line, Index term) {
  bool const rows_are_lines = (side_ == Side::left) == (part_is == Factor::plain);
  int const least = HWY_DYNAMIC_DISPATCH(pack_blocks)(side_, rows_are_lines, part, data_ + offset(line, term),
                                                      round_up(depth_, block_side));
  least_exponent_ = lesser(least_exponent_, least);
}

bool PackedFactor::may_underflow_with(PackedFactor const& other) const {
  // Every product, and so every sum, is a multiple of the product of the least values' last places. Four
  // more bits keep clear of the very edge, where units differ.
  auto const last_place = [](int biased_exponent) { return biased_exponent - 127 - 7; };
  return least_exponent_ == 0 || other.least_exponent_ == 0 ||
         last_place(least_exponent_) + last_place(other.least_exponent_) < -126 + 4;
}

void multiply_packed(Bfloat16Unit const& unit, PackedFactor const& left, PackedFactor const& right, Matrix<float> c,
                     float alpha, float beta) {
  if (c.rows == 0 || c.columns == 0) return;
  Bfloat16Unit const used = left.may_underflow_with(right) ? portable_bfloat16_unit() : unit;
  if (used.acquire != nullptr) used.acquire();
  HWY_DYNAMIC_DISPATCH(multiply_blocks)(used, left, right, c, alpha, beta);
  if (used.release != nullptr) used.release();
}

}  // namespace shardops::simd
#endif
