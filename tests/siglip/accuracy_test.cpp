// Data at the ends of a type's range, gradients that nearly cancel, and long sums.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "shardops/ops/siglip/device/partial_sums.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"
#include "siglip/problem.hpp"

namespace shardops::test {
namespace {

template <class T>
class SiglipAccuracy : public testing::Test {
 protected:
  using Limits = std::numeric_limits<Real<T>>;

  Problem with_gradients(Index rows, Index features, bool normalize) {
    Problem problem = random_problem(random, rows, features, world().size());
    problem.options = {normalize, true};
    problem.scale = 10;
    problem.bias = -10;
    return problem;
  }

  void expect_refused(Problem problem, std::string const& words) {
    for (std::string const& kernel : kernels_for<T>(problem)) {
      problem.options.kernel_name = kernel;
      EXPECT_THAT(refusal([&] { solve<T>(world(), problem); }), testing::HasSubstr(words)) << kernel;
    }
  }

  Random random{31};
};
using AccuracyOperands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(SiglipAccuracy, AccuracyOperands, );

TYPED_TEST(SiglipAccuracy, ADenormalRowHasItsGradientOrARefusal) {
  using Limits = typename TestFixture::Limits;
  double const least = std::is_same_v<TypeParam, bfloat16> ? 0x1p-133 : Limits::denorm_min();
  Problem problem = this->with_gradients(9, 3, true);
  for (Index k = 0; k < 3; ++k) problem.text[7 * 3 + k] = least * static_cast<double>(k + 1);
  problem.scale = 1000;
  problem.bias = 0;
  problem.image[7 * 3] = problem.image[7 * 3 + 1] = problem.image[7 * 3 + 2] = -1;
  this->expect_refused(problem,
                       fmt::format("gradient of text overflows {} in row 7", name_of(element_of<Real<TypeParam>>())));
  problem.scale = least * Limits::max();
  expect_right<TypeParam>(world(), problem);
}

TYPED_TEST(SiglipAccuracy, RowsLongerThanTheLargestNumberHaveGradients) {
  using Limits = typename TestFixture::Limits;
  Problem problem = this->with_gradients(4, 6, true);
  for (double& value : problem.image) value = std::copysign(Limits::max() / 2, value);
  problem.bias = 0;
  expect_right<TypeParam>(world(), problem);
}

TYPED_TEST(SiglipAccuracy, SumsBeyondTheRangeDoNotSpoilAGradientWithinIt) {
  using Limits = typename TestFixture::Limits;
  Problem problem = this->with_gradients(100, 2, false);
  problem.is_out_of_range = true;
  for (double& value : problem.text) value = Limits::max() / 4 * this->random.real(0.5, 1);
  for (double& value : problem.image) value = Limits::min() * this->random.real(1, 2);
  problem.scale = 1;
  problem.bias = 0;
  expect_right<TypeParam>(world(), problem);
  problem.scale = 16;
  this->expect_refused(problem, "gradient of image overflows");

  // Each term of the images' gradient underflows before it is scaled.
  for (double& value : problem.image) value = this->random.real(0.5, 1);
  for (double& value : problem.text) value = Limits::min() * this->random.real(1, 2);
  problem.scale = Limits::max() / 64;
  problem.bias = -15;
  for (Index k = 0; k < 200; ++k) problem.text[k] *= k % 2 == 0 ? 0x1p-5 : -0x1p-5;
  expect_right<TypeParam>(world(), problem);
}

TYPED_TEST(SiglipAccuracy, NearlyParallelPairsKeepTheirGradients) {
  for (double const angle : {0.1, 3e-3, 1e-4}) {
    Problem problem = this->with_gradients(150, 64, true);
    for (Index k = 0; k < 150 * 64; ++k) problem.text[k] = 3 * (problem.image[k] + angle * problem.text[k]);
    problem.options.workspace_bytes = 100'000;
    problem.scale = 18;
    problem.bias = -19;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(SiglipAccuracy, NoUnitRowIsRoundedWhenAllRowsAreAlike) {
  Problem problem = this->with_gradients(40, 32, true);
  std::vector<double> const common = this->random.normal(32);
  for (Index k = 0; k < 40 * 32; ++k) {
    problem.image[k] += 2 * common[k % 32];
    problem.text[k] += 2 * common[k % 32];
  }
  expect_right<TypeParam>(world(), problem, std::is_same_v<TypeParam, double> ? 1e-11 : 1e-4);
}

TYPED_TEST(SiglipAccuracy, WideRowsOfOneSignDoNotDrift) {
  for (Index const features : {16'384, 100'000}) {
    Problem problem = this->with_gradients(3, features, false);
    for (double& value : problem.image) value = 0.1;
    for (double& value : problem.text) value = 7.0 / static_cast<double>(features);
    problem.scale = 3;
    problem.bias = -1;
    expect_right<TypeParam>(world(), problem);
  }
}

TEST(SiglipPartialSums, AGradientOfAMillionEqualTermsDoesNotDrift) {
  Index const texts = Index{1} << 20;
  Index const own = even_part(1, world().size(), world().rank()).size();
  Tensor<float, 2> const image({own, 1}, std::vector<double>(own, 1));
  Tensor<float, 2> const text({texts, 1}, std::vector<double>(texts, 0.7));
  Tensor<float, 2> const grad_text({texts, 1}, std::vector<double>(texts, 0));
  siglip::Problem problem{{false, true, 1}, Element::float32, 1, 1, own, texts};
  Tensor<float, 3> const partial({2, siglip::partial_sum_rows(problem, texts), 1});
  for (std::string const& name : siglip::kernels().names(problem)) {
    problem.options.kernel_name = name;
    siglip::Entry const& entry = siglip::kernels().choose(problem);
    auto const kernel = entry.make<float>(Space(), problem);
    Buffer<char> const workspace("workspace", entry.memory(problem).workspace_bytes);
    Tensor<float, 2> const grad_image({own, 1}, std::vector<double>(own, 0));
    Progress progress(texts);
    kernel->begin(Space());
    siglip::with_partial_sums<float>(Space(), {image.view(), text.view(), grad_image.view(), grad_text.view(), texts},
                                     partial.view(), [&](siglip::Pairs<float> const& block) {
                                       kernel->run(Space(), block, {1, -1}, Workspace(workspace), progress);
                                     });
    EXPECT_TRUE(close(grad_image.values(), std::vector<double>(own, texts * 0.7 / (1 + std::exp(0.3))), 1e-5)) << name;
  }
}

}  // namespace
}  // namespace shardops::test
