#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "shardops/nn/layers.hpp"
#include "shardops/nn/network.hpp"
#include "support/testing.hpp"

namespace shardops::test {
namespace {

template <class T>
class GroupNormTest : public testing::Test {
 protected:
  using Limits = std::numeric_limits<T>;

  /// After a convolution, the `team` form of a float32 norm is a channels-last pass.
  struct Form {
    Kernel kernel;
    bool after_convolution;
  };

  static std::vector<Form> forms() {
    std::vector<Form> all;
    for (Kernel const kernel : kernels()) all.push_back({kernel, false});
    if (std::is_same_v<T, float>) all.push_back({Kernel::team, true});
    return all;
  }

  /// Whole numbers from -7 to 7: at random, or with chunks of one value whose mean is far from 0.
  static std::vector<std::vector<double>> patterns() {
    Random random(51);
    std::vector<std::vector<double>> all{{-7, 7}, std::vector<double>(256), std::vector<double>(9001), {}};
    for (int i : {1, 2}) {
      for (double& value : all[i]) value = static_cast<double>(random.integer(-7, 7));
    }
    all[3].assign(4 * 4096, 7);
    std::fill_n(all[3].begin(), 4096, -7);
    return all;
  }

  /// A group of `mean + step * pattern`, which T holds exactly, must give what `pattern` does. So must an ordinary
  /// group before it.
  static void expect_as_pattern(std::vector<double> const& pattern, double mean, double step, double gain = 1) {
    auto const count = static_cast<Index>(pattern.size());
    double sum = 0;
    double squares = 0;
    for (double const value : pattern) sum += value, squares += value * value;
    double const deviation = std::sqrt(squares * count - sum * sum) / count;
    std::vector<double> x = pattern;
    std::vector<double> want(2 * count);
    for (Index i = 0; i < count; ++i) {
      x.push_back(mean + step * pattern[i]);
      want[i] = want[count + i] = (pattern[i] - sum / count) / deviation;
    }
    for (Form const form : forms()) {
      std::vector<double> got = normalized(x, 0, gain, form);
      for (double& value : got) value /= gain;
      EXPECT_TRUE(close(got, want, tolerance<T>)) << count << " values, " << mean << " + " << step << " n";
    }
  }

  /// As two batch items.
  static std::vector<double> normalized(std::vector<double> const& x, double eps, double gain, Form form) {
    Shape const shape{2, 1, 1, 1, static_cast<Index>(x.size()) / 2};
    Tensor<T, 1> const weight({1}, {gain});
    Tensor<T, 5> const y(shape);
    nn::Network<T> network(shape);
    Tensor<T, 5> const one({1, 1, 1, 1, 1}, {1});
    Conv3dOptions options;
    options.kernel = form.kernel;
    if (form.after_convolution) network.add(nn::Conv3d<T>(one.view(), {}, options));
    network.add(nn::GroupNorm<T>(1, eps, weight.view(), {}, form.kernel)).prepare(Space());
    network.run(Space(), Tensor<T, 5>(shape, x).view(), y.view());
    return y.values();
  }
};

using Reals = testing::Types<float, double>;
TYPED_TEST_SUITE(GroupNormTest, Reals, );

TYPED_TEST(GroupNormTest, IsTheSameAtEveryScaleFromDenormalsToTheLargest) {
  using Limits = typename TestFixture::Limits;
  int const least = Limits::min_exponent - Limits::digits;
  int const most = Limits::max_exponent - 3;
  for (auto const& pattern : this->patterns()) {
    for (int part = 0; part <= 46; ++part) {
      double const step = std::ldexp(1.0, least + (most - least) * part / 46);
      this->expect_as_pattern(pattern, 0, step);
      // A spread of a few units in the mean's last place.
      if (double const mean = std::ldexp(step, Limits::digits - 1); mean < Limits::max()) {
        this->expect_as_pattern(pattern, mean, step);
      }
    }
  }
}

TYPED_TEST(GroupNormTest, TakesAWeightThatWouldOverflowOrUnderflowTheScale) {
  int const most = TestFixture::Limits::max_exponent;
  for (int const sign : {-1, 1}) {
    this->expect_as_pattern(this->patterns()[1], 0, std::ldexp(1.0, sign * most / 3),
                            std::ldexp(1.0, sign * (8 - most)));
  }
}

TYPED_TEST(GroupNormTest, GivesZeroForEqualValuesAndKeepsANanInItsGroup) {
  double const largest = TestFixture::Limits::max();
  double const nan = std::nan("");
  for (auto const form : this->forms()) {
    EXPECT_EQ(this->normalized({largest, largest, 0.5, 0.5}, 1e-300, 1, form), std::vector<double>(4));
    EXPECT_TRUE(close(this->normalized({largest, -largest, nan, 1}, 1e-6, 1, form), {1, -1, nan, nan}, 1e-6));
  }
}

}  // namespace
}  // namespace shardops::test
