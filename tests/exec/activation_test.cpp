#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "shardops/exec/activation/activation_simd.hpp"

namespace shardops::test {
namespace {

template <class R>
class HostActivation : public testing::Test {};
using ActivatedTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(HostActivation, ActivatedTypes, );

constexpr Activation all_activations[] = {Activation::none, Activation::relu, Activation::gelu, Activation::silu};

TYPED_TEST(HostActivation, KeepsItsRelativeErrorFarIntoTheTails) {
  using R = TypeParam;
  using Limits = std::numeric_limits<R>;
  std::vector<R> x{Limits::max(), Limits::lowest(), Limits::min(), R(1e-20), R(-1e-20), 2000, -2000};
  for (int i = -4000; i <= 4000; ++i) x.push_back(static_cast<R>(i * 0.0123));
  for (Activation const activation : all_activations) {
    std::vector<R> y = x;
    simd::activate(activation, y.data(), static_cast<Index>(y.size()));
    for (std::size_t i = 0; i < x.size(); ++i) {
      double const wanted = activated<double>(activation, x[i]);
      double const tolerance = (sizeof(R) == 4 ? 1e-5 : 1e-12) * std::abs(wanted) + Limits::min();
      ASSERT_NEAR(y[i], wanted, tolerance) << "activation " << static_cast<int>(activation) << " of " << x[i];
    }
  }
}

TYPED_TEST(HostActivation, KeepsNanAndInfinity) {
  using Limits = std::numeric_limits<TypeParam>;
  for (Activation const activation : all_activations) {
    TypeParam values[] = {Limits::quiet_NaN(), -Limits::quiet_NaN(), Limits::infinity()};
    simd::activate(activation, values, 3);
    EXPECT_TRUE(std::isnan(values[0]) && std::isnan(values[1]));
    EXPECT_EQ(values[2], Limits::infinity());
  }
}

TYPED_TEST(HostActivation, ChangesEachValueOfItsRowsOnceAndNoOther) {
  TypeParam once = -1;
  simd::activate(Activation::gelu, &once, 1);
  for (Index count = 0; count <= 35; ++count) {
    for (Index const stride : {count, count + 3}) {
      std::vector<TypeParam> values(4 * stride, -1);
      simd::activate(Activation::gelu, values.data(), count, 3, stride);
      for (Index i = 0; i < 4 * stride; ++i) ASSERT_EQ(values[i], i < 3 * stride && i % stride < count ? once : -1);
    }
  }
}

}  // namespace
}  // namespace shardops::test
