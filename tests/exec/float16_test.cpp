#include "shardops/core/float16.hpp"

#include <cmath>

#include "shardops/exec/gemm/gemm.hpp"
#include "shardops/exec/team.hpp"
#include "support/testing.hpp"

namespace shardops::test {

/// On the device, where a GPU's own conversions take the place of the host's.
std::vector<double> through_float16(std::vector<double> const& values) {
  Tensor<float, 1> const tensor({static_cast<Index>(values.size())}, values);
  auto const view = tensor.view();
  for_each(
      Space(), "test", side(view, 0), KOKKOS_LAMBDA(Index i) { view(i) = float16(view(i)); });
  return tensor.values();
}

namespace {

/// By the standard's formula. The bits of infinity give 2^16.
double float16_value(int bits) {
  int const exponent = bits >> 10;
  return std::ldexp((bits & 1023) + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
}

TEST(Float16, RoundsToNearestAndTiesToEven) {
  std::vector<double> given{1e30, -HUGE_VAL, 1e-30};
  std::vector<double> want{HUGE_VAL, -HUGE_VAL, 0};
  for (int bits = 0; bits < 0x7c00; ++bits) {
    double const low = float16_value(bits);
    auto const tie = static_cast<float>((low + float16_value(bits + 1)) / 2);
    double const high = bits == 0x7bff ? HUGE_VAL : float16_value(bits + 1);
    given.insert(given.end(), {-low, std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 1e9F)});
    want.insert(want.end(), {-low, low, bits % 2 == 0 ? low : high, high});
  }
  EXPECT_TRUE(through_float16(given) == want);
  EXPECT_TRUE(std::isnan(through_float16({NAN})[0]));
}

/// The product of [m, k] and the transpose of [n, k], whose small whole numbers make every sum exact.
struct WholeNumbers {
  static constexpr Index m = 515;
  static constexpr Index n = 9;
  static constexpr Index k = 72;
  std::vector<double> a, b, c;

  WholeNumbers() : a(m * k), b(n * k), c(m * n) {
    Random random(4);
    for (double& value : a) value = static_cast<double>(random.integer(-30, 30));
    for (double& value : b) value = static_cast<double>(random.integer(-30, 30));
    for (Index cell = 0; cell < m * n; ++cell) {
      for (Index l = 0; l < k; ++l) c[cell] += a[cell / n * k + l] * b[cell % n * k + l];
    }
  }

  template <class T, class Result, class Multiply>
  std::vector<double> product(Multiply const& multiply) const {
    auto const convert = [](std::vector<double> const& values) {
      std::vector<T> narrow;
      narrow.reserve(values.size());
      for (double const value : values) narrow.emplace_back(static_cast<float>(value));
      return to_device("test", narrow);
    };
    Buffer<T> const left = convert(a);
    Buffer<T> const right = convert(b);
    Buffer<Result> const result("test", m * n);
    multiply(Space(),
             {{left.data(), m, k}, Factor::plain, {right.data(), n, k}, Factor::transposed, {result.data(), m, n}}, {});
    auto const host = to_host(Space(), result.data(), m * n);
    return {host.begin(), host.end()};
  }
};

TEST(TensorCores, SumInFloat32) {
  WholeNumbers const numbers;
  EXPECT_TRUE((numbers.product<float16, float>(gemm<float16>)) == numbers.c);
  EXPECT_TRUE((numbers.product<float, float>(gemm_tf32)) == numbers.c);
}

TEST(TensorCores, RoundANarrowResultOnce) {
  WholeNumbers const numbers;
  EXPECT_TRUE((numbers.product<float16, float16>(gemm_rounded<float16>)) == through_float16(numbers.c));
  EXPECT_TRUE((numbers.product<bfloat16, bfloat16>(gemm_rounded<bfloat16>)) == rounded_to<bfloat16>(numbers.c));
}

}  // namespace
}  // namespace shardops::test
