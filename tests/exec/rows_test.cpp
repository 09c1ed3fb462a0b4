#include "shardops/exec/rows.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "support/testing.hpp"

namespace shardops::test {
namespace {

template <class T>
class Rows : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(Rows, Operands, );

TYPED_TEST(Rows, TheFirstNonFiniteRowIsNamed) {
  using T = TypeParam;
  Shape const shape{4000, 37};
  std::vector<double> values = Random(1).normal(volume(shape));
  values[5] = 3e38;
  for (Kernel const kernel : kernels()) {
    auto const check = [&](std::vector<double> const& data) {
      Tensor<T, 2> const tensor(shape, data);
      return refusal([&] { require_finite<T>(Space(), kernel, "train", tensor.view(), 10); });
    };
    EXPECT_EQ(check(values), "no error");
    for (double const bad : {std::nan(""), -std::numeric_limits<double>::infinity()}) {
      std::vector<double> spoiled = values;
      spoiled[2000 * 37 + 36] = spoiled[3999 * 37] = bad;
      EXPECT_THAT(check(spoiled), testing::MatchesRegex("train .* row 2010"));
    }
  }
}

TYPED_TEST(Rows, UnitRowsSurviveAnyMagnitude) {
  using T = TypeParam;
  double const huge = std::is_same_v<T, double> ? 0x1p1000 : 0x1p120;
  std::vector<double> const magnitudes{1, 0, huge, 1 / huge};
  std::vector<double> const pattern{3, 0, 0, 0, 0, 0, 0, -4, 0, 0, 12};
  std::vector<double> values;
  std::vector<double> want;
  bool const is_exact = std::is_same_v<T, bfloat16>;
  for (double const magnitude : magnitudes) {
    for (double const value : pattern) {
      values.push_back(value * magnitude);
      want.push_back(magnitude > 0 ? value / (is_exact ? 16 : 13) : 0);
    }
  }
  for (Kernel const kernel : kernels()) {
    Tensor<T, 2> const rows({4, 11}, values);
    Tensor<Real<T>, 1> const inverses({4});
    inverse_lengths<T>(Space(), kernel, rows.view(), inverses.view());
    unit_rows<T>(Space(), kernel, rows.view(), rows.view());
    EXPECT_TRUE(close(rows.values(), rounded_to<T>(want), 1e-15));
    EXPECT_EQ(inverses.values(), rounded_to<Real<T>>({1.0 / 13, 0, 1.0 / 13 / huge, huge / 13}));
  }
}

}  // namespace
}  // namespace shardops::test
