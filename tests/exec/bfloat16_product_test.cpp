// Every unit that this processor has. The file needs neither Kokkos nor MPI, so that it can be linked statically with
// the vector kernels alone, and run in an emulator.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <thread>

#include "shardops/exec/gemm/convert_simd.hpp"
#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/exec/target_simd.hpp"

namespace shardops::simd {
namespace {

/// A factor, stored within a wider matrix of NaNs.
class StoredFactor {
 public:
  StoredFactor(Side side, Factor factor, Index lines, Index depth, float value = 0)
      : side_(side),
        factor_(factor),
        lines_(lines),
        depth_(depth),
        values_((lines + 3) * (depth + 3), bfloat16(NAN)),
        room_(PackedFactor::values(lines, depth) / block_values) {
    fill([&] { return value; });
    for (Block& block : room_) std::fill_n(block.values, block_values, bfloat16(NAN));
  }

  template <class Draw>
  void fill(Draw const& draw) {
    for (Index line = 0; line < lines_; ++line) {
      for (Index term = 0; term < depth_; ++term) (*this)(line, term) = bfloat16(draw());
    }
  }

  bfloat16& operator()(Index line, Index term) { return *part({line, line + 1}, {term, term + 1}).data; }

  /// In parts of up to `piece` lines and terms.
  PackedFactor packed(Index piece = most_packed_depth) {
    PackedFactor result(side_, depth_, room_.front().values);
    for (Index line = 0; line < lines_; line += piece) {
      for (Index term = 0; term < depth_; term += piece) {
        result.pack(part({line, lesser(line + piece, lines_)}, {term, lesser(term + piece, depth_)}), factor_, line,
                    term);
      }
    }
    return result;
  }

 private:
  struct alignas(64) Block {
    bfloat16 values[block_values];
  };

  Matrix<bfloat16> part(Range lines, Range terms) {
    return (side_ == Side::left) == (factor_ == Factor::plain)
               ? Matrix(values_.data(), lines_, depth_, depth_ + 3).block(lines, terms)
               : Matrix(values_.data(), depth_, lines_, lines_ + 3).block(terms, lines);
  }

  Side side_;
  Factor factor_;
  Index lines_;
  Index depth_;
  std::vector<bfloat16> values_;
  std::vector<Block> room_;
};

std::vector<Bfloat16Unit> all_units() {
  std::vector<Bfloat16Unit> units = native_bfloat16_units();
  units.push_back(portable_bfloat16_unit());
  return units;
}

/// Of small whole numbers, whose sums are exact in any order and with any rounding.
void expect_exact_product(Bfloat16Unit const& unit, Index rows, Index columns, Index depth, int variant) {
  std::mt19937 random(variant);
  auto const draw = [&] { return static_cast<float>(random() % 31) - 15; };
  StoredFactor a(Side::left, variant % 2 == 0 ? Factor::plain : Factor::transposed, rows, depth);
  StoredFactor b(Side::right, variant % 4 < 2 ? Factor::plain : Factor::transposed, columns, depth);
  a.fill(draw);
  b.fill(draw);
  float const beta = variant % 3 == 0 ? 0 : 0.5;
  std::vector<float> got((rows + 1) * (columns + 1), 7);
  std::vector<float> want = got;
  Matrix<float> const c(got.data(), rows, columns, columns + 1);
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) {
      float sum = 0;
      for (Index k = 0; k < depth; ++k) sum += a(i, k) * b(j, k);
      c(i, j) = beta == 0 ? NAN : draw();
      want[i * c.stride + j] = -2 * sum + (beta == 0 ? 0 : beta * c(i, j));
    }
  }
  Index const piece = variant % 5 < 2 ? block_side : most_packed_depth;
  multiply_packed(unit, a.packed(piece), b.packed(piece), c, -2, beta);
  EXPECT_TRUE(got == want) << unit.name << ": " << rows << " x " << columns << " x " << depth << ", " << variant;
}

float dot_product(Bfloat16Unit const& unit, std::vector<float> const& left, std::vector<float> const& right) {
  auto const depth = static_cast<Index>(left.size());
  StoredFactor a(Side::left, Factor::plain, 1, depth);
  StoredFactor b(Side::right, Factor::transposed, 1, depth);
  for (Index k = 0; k < depth; ++k) a(0, k) = bfloat16(left[k]), b(0, k) = bfloat16(right[k]);
  float result = 0;
  multiply_packed(unit, a.packed(block_side), b.packed(block_side), {&result, 1, 1}, 1, 0);
  return result;
}

TEST(Bfloat16Product, OddShapesEqualAPlainLoop) {
  Index const shapes[][3] = {{1, 1, 1}, {32, 32, 32}, {33, 65, 31}, {70, 17, 97}, {5, 3, 1100}, {2, 530, 511}};
  for (Bfloat16Unit const& unit : all_units()) {
    int variant = 0;
    for (auto const& [rows, columns, depth] : shapes) {
      for (int n = 0; n < 4; ++n) expect_exact_product(unit, rows, columns, depth, variant++);
    }
  }
}

TEST(Bfloat16Product, RunsOnSeveralThreadsAtOnce) {
  std::vector<std::thread> threads;
  for (Bfloat16Unit const& unit : all_units()) {
    for (int n = 0; n < 3; ++n) threads.emplace_back(expect_exact_product, unit, 64, 70, 200, n);
  }
  for (std::thread& thread : threads) thread.join();
}

// The rounding errors of equal terms do not cancel.
TEST(Bfloat16Product, LongSumsOfEqualTermsKeepTheTolerance) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(1, 2);
  for (Bfloat16Unit const& unit : all_units()) {
    for (Index const depth : {Index{512}, Index{3000}, most_packed_depth}) {
      std::vector<float> const left(depth, bfloat16(uniform(random)));
      std::vector<float> const right(depth, bfloat16(uniform(random)));
      double const want = static_cast<double>(depth) * left[0] * right[0];
      EXPECT_NEAR(dot_product(unit, left, right), want, 2e-5 * want) << unit.name << ", " << depth;
    }
  }
}

TEST(Bfloat16Product, NothingIsFlushedToZero) {
  for (Bfloat16Unit const& unit : all_units()) {
    SCOPED_TRACE(unit.name);
    EXPECT_EQ(dot_product(unit, {-0x1p-130F}, {0x1p100F}), -0x1p-30F);
    EXPECT_EQ(dot_product(unit, {0x1p100F}, {0x1p-133F}), 0x1p-33F);
    // Normal products that cancel but for their last place, which goes from normal to denormal.
    for (int exponent = -50; exponent > -62; --exponent) {
      float const scale = std::ldexp(1.0F, exponent);
      float const odd = 1 + 0x1p-7F;
      std::vector<float> left{odd * scale, -scale};
      std::vector<float> right{odd * 0x1p-56F, (1 + 0x1p-6F) * 0x1p-56F};
      left.resize(40), right.resize(40);
      EXPECT_EQ(dot_product(unit, left, right), scale * 0x1p-70F);
    }
  }
}

TEST(Bfloat16Product, ZerosAndSmallValuesStayOnTheUnit) {
  StoredFactor a(Side::left, Factor::plain, 3, 5, 0x1p-52F);
  StoredFactor b(Side::right, Factor::plain, 3, 5, -0x1p-56F);
  a(1, 1) = bfloat16(0.0F);
  b(1, 1) = bfloat16(-0.0F);
  EXPECT_FALSE(a.packed().may_underflow_with(b.packed()));
  b(2, 4) = bfloat16(0x1.fep-57F);
  EXPECT_TRUE(a.packed().may_underflow_with(b.packed()));
}

TEST(Bfloat16Product, ValuesThatAreNotFiniteSpoilOnlyTheirOwnSums) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (Bfloat16Unit const& unit : all_units()) {
    SCOPED_TRACE(unit.name);
    StoredFactor a(Side::left, Factor::plain, 4, 3, 1);
    StoredFactor b(Side::right, Factor::plain, 1, 3, 2);
    a(0, 2) = bfloat16(NAN);
    a(1, 2) = bfloat16(-infinity);
    a(2, 0) = bfloat16(0x1p127F);
    float c[4] = {};
    multiply_packed(unit, a.packed(), b.packed(), {c, 4, 1}, 1, 0);
    EXPECT_TRUE(std::isnan(c[0]));
    EXPECT_EQ(c[1], -infinity);
    EXPECT_EQ(c[2], infinity);
    EXPECT_EQ(c[3], 6);
  }
}

TEST(Bfloat16Product, ALimitOnTheVectorsBarsTheNativeUnits) {
  std::string const target = target_name();
  if (target != "AVX-512" && target != "AVX2") GTEST_SKIP() << "there is no narrower target";
  for (char const* const limit : {"avx2", "scalar"}) {
    limit_target(limit);
    EXPECT_TRUE(native_bfloat16_units().empty());
    EXPECT_FALSE(best_bfloat16_unit().pays);
    for (int variant = 0; variant < 4; ++variant) expect_exact_product(best_bfloat16_unit(), 33, 35, 37, variant);
  }
  limit_target(target == "AVX2" ? "avx2" : "");
}

TEST(Bfloat16Conversion, RoundsTiesToEvenAndWidensExactly) {
  std::vector<float> const cases{1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x1.1p-8F, 0x1p-133F, 0x1.fffffep127F};
  std::vector<float> const nearest{1, 1 + 0x1p-6F, -1 - 0x1p-7F, 0x1p-133F, std::numeric_limits<float>::infinity()};
  constexpr Index columns = 75;
  std::vector<float> values(2 * columns);
  for (Index i = 0; i < 2 * columns; ++i) values[i] = cases[i % 5];
  std::vector<bfloat16> rounded(2 * (columns + 1));
  Matrix<bfloat16> const narrow(rounded.data(), 2, columns, columns + 1);
  Matrix<float> const wide(values.data(), 2, columns);
  round_to_bfloat16(wide, narrow);
  widen_bfloat16(narrow, wide);
  for (Index i = 0; i < 2 * columns; ++i) EXPECT_EQ(values[i], nearest[i % 5]) << i;
}

}  // namespace
}  // namespace shardops::simd
