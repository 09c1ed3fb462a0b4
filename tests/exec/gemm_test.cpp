#include "shardops/exec/gemm/gemm.hpp"

#include <cmath>

#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/exec/gemm/packed_gemm.hpp"
#include "shardops/exec/gemm/team_gemm.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

/// A batch of matrices, each some columns of a wider one.
struct Stack {
  Index rows;
  Index columns;
  Index stride;
  std::vector<double> values;

  double& at(Index item, Index i, Index j) { return values[(item * rows + i) * stride + j]; }
  Shape shape() const { return {static_cast<Index>(values.size())}; }
};

template <class T>
Stack random_stack(Random& random, Index count, Index rows, Index columns, Factor factor = Factor::plain) {
  if (factor == Factor::transposed) std::swap(rows, columns);
  Index const stride = columns + (random.chance() ? 0 : 3);
  return {rows, columns, stride, rounded_to<T>(random.normal(count * rows * stride))};
}

template <class T, class Multiply>
void check_product(Random& random, Index m, Index n, Index k, Multiply const& multiply) {
  Index const count = random.chance(0.7) ? 1 : 3;
  Factor const a_is = random.chance(0.7) ? Factor::plain : Factor::transposed;
  Factor const b_is = random.chance(0.7) ? Factor::plain : Factor::transposed;
  Real<T> const beta = random.chance() ? 0 : 0.5;
  SCOPED_TRACE(to_string({count, m, n, k, a_is == Factor::plain, b_is == Factor::plain}));
  Stack a = random_stack<T>(random, count, m, k, a_is);
  Stack b = random_stack<T>(random, count, k, n, b_is);
  Stack c = random_stack<Real<T>>(random, count, m, n);
  Stack want = c;
  for (Index cell = 0; cell < count * m * n; ++cell) {
    Index const item = cell / (m * n);
    Index const i = cell / n % m;
    Index const j = cell % n;
    double sum = 0;
    for (Index l = 0; l < k; ++l) {
      sum += (a_is == Factor::plain ? a.at(item, i, l) : a.at(item, l, i)) *
             (b_is == Factor::plain ? b.at(item, l, j) : b.at(item, j, l));
    }
    want.at(item, i, j) = 2 * sum + beta * c.at(item, i, j);
    if (beta == 0) c.at(item, i, j) = NAN;
  }
  Tensor<T, 1> const left(a.shape(), a.values);
  Tensor<T, 1> const right(b.shape(), b.values);
  Tensor<Real<T>, 1> const result(c.shape(), c.values);
  multiply(Space(),
           {{left.view().data(), a.rows, a.columns, a.stride},
            a_is,
            {right.view().data(), b.rows, b.columns, b.stride},
            b_is,
            {result.view().data(), m, n, c.stride},
            2,
            beta},
           {count, a.rows * a.stride, b.rows * b.stride, m * c.stride});
  EXPECT_TRUE(close(result.values(), want.values, tolerance<T>));
}

template <class T>
class Gemm : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(Gemm, Operands);

// Sides of 0 and 1 are frequent: Kokkos Kernels 4.6 is wrong for one column of a wider matrix.
TYPED_TEST(Gemm, EqualsAPlainLoopOnBlocksOfWiderMatrices) {
  Random random(1);
  auto const side = [&] { return random.chance(0.4) ? Index{random.chance(0.8)} : random.integer(2, 70); };
  for (int trial = 0; trial < 150; ++trial) {
    Index const m = side();
    Index const n = side();
    Index const k = side();
    check_product<TypeParam>(random, m, n, k, gemm<TypeParam>);
    check_product<TypeParam>(random, m, n, k, team_gemm<TypeParam, Real<TypeParam>>);
  }
}

// The rounding errors of equal terms do not cancel.
TYPED_TEST(Gemm, LongSumsOfEqualTermsKeepTheTolerance) {
  using T = TypeParam;
  for (Index const depth : {768, 1500, 60'000, 700'000}) {
    std::vector<double> const factors = rounded_to<T>({0.7, 1.1 / static_cast<double>(depth)});
    Tensor<T, 2> const a({2, depth}, std::vector<double>(2 * depth, factors[0]));
    Tensor<T, 2> const b({depth, 3}, std::vector<double>(3 * depth, factors[1]));
    for (auto const multiply : {gemm<T>, team_gemm<T, Real<T>>}) {
      if (multiply == team_gemm<T, Real<T>> && depth > 1500) continue;  // slow on a host
      Tensor<Real<T>, 2> const c({2, 3}, std::vector<double>(6, 1));
      multiply(Space(),
               {matrix_of(a.view()), Factor::plain, matrix_of(b.view()), Factor::plain, matrix_of(c.view()), 2, 0.5},
               {});
      double const want = 2 * factors[0] * factors[1] * static_cast<double>(depth) + 0.5;
      EXPECT_TRUE(close(c.values(), std::vector<double>(6, want), tolerance<T>)) << depth;
    }
  }
}

TEST(Gemm, DeepProductsGoInSeveralCalls) {
  Random random(3);
  for (Index const depth : {769, 2000, 66'000})
    check_product<float>(random, depth > 2000 ? 130 : 5, 2, depth, gemm<float>);
}

TEST(Gemm, PacksBfloat16InSeveralBlocks) {
  if (!memory_is_host) GTEST_SKIP();
  auto const packed = [](Space const& /*space*/, Product<bfloat16, float> product, Batch const& batch) {
    for (Index item = 0; item < batch.count; ++item) {
      packed_gemm(simd::best_bfloat16_unit(), product);
      product.a.data += batch.a_stride, product.b.data += batch.b_stride, product.c.data += batch.c_stride;
    }
  };
  Random random(4);
  for (int trial = 0; trial < 4; ++trial) {
    check_product<bfloat16>(random, 530, 3, 600, packed);
    check_product<bfloat16>(random, 3, 530, 600, packed);
  }
  check_product<bfloat16>(random, 70, 65, 900, gemm<bfloat16>);
}

TEST(Gemm, WidensBfloat16InSeveralBlocks) {
  Random random(2);
  check_product<bfloat16>(random, 530, 3, 300, gemm<bfloat16>);
  check_product<bfloat16>(random, 3, 530, 300, gemm<bfloat16>);
}

}  // namespace
}  // namespace shardops::test
