#include "shardops/exec/gemm/panels.hpp"

#include "support/testing.hpp"

namespace shardops::test {
namespace {

template <class T>
class PanelProduct : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(PanelProduct, Operands, );

template <class T>
Matrix<T const> stored(std::vector<T> const& values, Index rows, Index columns, Factor factor) {
  return factor == Factor::plain ? Matrix(values.data(), rows, columns) : Matrix(values.data(), columns, rows);
}

template <class T>
double element(Matrix<T const> const& matrix, Factor factor, Index i, Index j) {
  return static_cast<Real<T>>(factor == Factor::plain ? matrix(i, j) : matrix(j, i));
}

TYPED_TEST(PanelProduct, MatchesAPlainLoop) {
  using T = TypeParam;
  using R = Real<T>;
  Random random(2);
  for (int trial = 0; trial < 24; ++trial) {
    Index const rows = random.integer(1, panel_strip_rows);
    Index const columns = trial < 4 ? 65 : random.integer(1, 150);
    Index const depth = random.integer(1, 300);
    Factor const a_is = trial % 2 == 0 ? Factor::plain : Factor::transposed;
    Factor const b_is = trial % 4 < 2 ? Factor::plain : Factor::transposed;
    R const beta = random.chance() ? 1 : 0;
    auto const a_drawn = random.normal(rows * depth);
    auto const b_drawn = random.normal(depth * columns);
    std::vector<R> const a_values(a_drawn.begin(), a_drawn.end());
    std::vector<T> const b_values(b_drawn.begin(), b_drawn.end());
    auto const a = stored(a_values, rows, depth, a_is);
    auto const b = stored(b_values, depth, columns, b_is);

    std::vector<double> want(rows * columns, 3 * beta);
    for (Index i = 0; i < rows * columns; ++i) {
      for (Index k = 0; k < depth; ++k) want[i] += element(a, a_is, i / columns, k) * element(b, b_is, k, i % columns);
    }
    std::vector<R> packed(depth * round_up(columns, panel_width<R>));
    std::vector<R> c(rows * columns, 3);
    multiply_panels<R>(a, a_is, pack_panels(b, b_is, packed.data()), {c.data(), rows, columns}, beta);
    EXPECT_TRUE(close({c.begin(), c.end()}, want, tolerance<T>)) << trial;
  }
}

}  // namespace
}  // namespace shardops::test
