// What 16-bit factors, a fused loss and checks after the fact could get wrong.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "siglip/problem.hpp"

namespace shardops::test {
namespace {

template <class T>
class SiglipTensorCores : public testing::Test {
 protected:
  Problem with_gradients(Index rows, Index features, bool normalize = false) {
    Problem problem = random_problem(random, rows, features, world().size());
    problem.options = {normalize, true};
    return problem;
  }

  Random random{41};
};
using NarrowOperands = testing::Types<float, bfloat16>;
TYPED_TEST_SUITE(SiglipTensorCores, NarrowOperands, );

TYPED_TEST(SiglipTensorCores, AlignedRowsFillSquaresAndLeaveEdges) {
  for (Index const features : {8, 72}) {
    for (int const mode : {0, 1, 2}) {
      Problem problem = this->with_gradients(features == 8 ? 261 : 133, features, mode == 2);
      problem.options.gradients = mode > 0;
      if (mode == 1 && features == 72) problem.options.workspace_bytes = 200'000;
      expect_right<TypeParam>(world(), problem);
    }
  }
}

TYPED_TEST(SiglipTensorCores, TinyGradientsOfUnmatchedPairsAreKept) {
  for (double const bias : {-19.0, -35.0}) {
    Problem problem = this->with_gradients(40, 41);
    // The matching pairs add nothing to the last feature's gradient, and next to nothing to the others'.
    problem.image = problem.text = std::vector<double>(40 * 41, 0);
    for (Index i = 0; i < 40; ++i) {
      problem.image[i * 41 + i] = problem.text[i * 41 + i] = 1;
      problem.text[i * 41 + 40] = this->random.real(0, 1);
    }
    problem.scale = -2 * bias + 10;
    problem.bias = bias;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(SiglipTensorCores, FeaturesMayDifferByMoreThanTheRangeOfFloat16) {
  for (double const ratio : {0x1p5, 0x1p20}) {
    Problem problem = this->with_gradients(30, 8);
    for (Index k = 0; k < 30 * 8; ++k) {
      problem.image[k] *= k % 2 == 0 ? ratio : 1 / ratio;
      problem.text[k] *= k % 2 == 0 ? 1 / ratio : ratio;
    }
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(SiglipTensorCores, InputsNeedNotLieNearOne) {
  Problem problem = this->with_gradients(30, 16);
  for (double& value : problem.image) value *= 1e9;
  for (double& value : problem.text) value *= 1e-7;
  problem.scale /= 100;
  expect_right<TypeParam>(world(), problem);
}

TYPED_TEST(SiglipTensorCores, ValuesThatAreNotFiniteAreNamedThoughFoundLate) {
  for (int mode = 0; mode < 4; ++mode) {
    Problem problem = this->with_gradients(12, 8, mode > 1);
    problem.options.gradients = mode % 2 > 0;
    problem.options.kernel_name = "device_tensor_cores";
    for (double const bad : {std::nan(""), -std::numeric_limits<double>::infinity()}) {
      problem.text[10 * 8 + 3] = bad;
      EXPECT_THAT(refusal([&] { solve<TypeParam>(world(), problem); }), testing::MatchesRegex("text .* row 10"));
    }
  }
}

TEST(SiglipSplit, DotProductsOfLikeTermsAreNotCutShort) {
  Random random(44);
  for (Index const features : {256, 1152}) {
    Problem problem = random_problem(random, 24, features, world().size());
    std::vector<double> const common = random.normal(features);
    for (Index k = 0; k < 24 * features; ++k) {
      problem.image[k] = 0.2 * problem.image[k] + common[k % features] / std::sqrt(features);
      problem.text[k] = 0.2 * problem.text[k] + common[k % features] / std::sqrt(features);
    }
    problem.options.gradients = true;
    problem.scale = 15;
    problem.bias = -17;
    expect_right<float>(world(), problem);
  }
}

TEST(SiglipRounded, MatchingPairsAreNotRounded) {
  Random random(42);
  Problem problem = random_problem(random, 50, 16, world().size());
  problem.image = rounded_to<bfloat16>(problem.image);
  problem.text = rounded_to<bfloat16>(problem.text);
  problem.options = {false, true, 1 << 20, Kernel::automatic, "device_tensor_cores"};
  problem.scale = 3;
  problem.bias = -10;
  EXPECT_TRUE(
      close(solve<bfloat16>(world(), problem).grad_text, plain_answer(problem, world().rank()).grad_text, 2e-5));
}

TEST(SiglipRounded, RowsMayBeginAnywhere) {
  SiglipLossOptions const options{false, true, 1 << 20, Kernel::automatic, "device_tensor_cores"};
  SiglipLoss<bfloat16> plan(world(), 5, 8, options);
  std::vector<double> values = Random(43).normal(40);
  Tensor<bfloat16, 2> const aligned({5, 8}, values);
  values.insert(values.begin(), 0);
  Tensor<bfloat16, 1> const padded({41}, values);
  auto const shifted = view_of(padded.view().data() + 1, 5, 8);
  Tensor<float, 3> const want({2, 5, 8});
  Tensor<float, 3> const got({2, 5, 8});
  auto const loss = [&](In<bfloat16, 2> rows, float* gradients) {
    return plan.run(Space(), rows, rows, 0.5, -1, view_of(gradients, 5, 8), view_of(gradients + 40, 5, 8)).loss;
  };
  EXPECT_TRUE(close({loss(shifted, got.view().data())}, {loss(aligned.view(), want.view().data())}, 2e-5));
  EXPECT_TRUE(close(got.values(), want.values(), 0x1p-8));
}

}  // namespace
}  // namespace shardops::test
