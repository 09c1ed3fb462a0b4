#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "shardops/exec/gemm/packed_bfloat16_simd.hpp"
#include "shardops/ops/siglip/plan/sizing.hpp"
#include "siglip/problem.hpp"

namespace shardops::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

template <class T>
class Siglip : public testing::Test {};
using Operands = testing::Types<float, double, bfloat16>;
TYPED_TEST_SUITE(Siglip, Operands, );

TYPED_TEST(Siglip, RandomShapesMatchAPlainLoop) {
  Random random(11);
  for (int trial = 0; trial < 12; ++trial) {
    SCOPED_TRACE(trial);
    Index const rows = trial < 4 ? trial + 1 : random.integer(5, 150);
    Problem problem = random_problem(random, rows, random.integer(3, 40), world().size());
    problem.options.gradients = trial % 3 > 0;
    problem.options.normalize = trial % 2 > 0;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(Siglip, ASmallWorkspaceMeansManyTilesAndLaps) {
  Random random(12);
  for (bool const gradients : {false, true}) {
    Problem problem = random_problem(random, 333, 7, world().size());
    problem.options.gradients = gradients;
    problem.options.workspace_bytes = gradients ? 20'000 : 8'000;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(Siglip, LargeTilesAreCutIntoStripsAndPanels) {
  Random random(13);
  for (auto const& [rows, features] : std::vector<std::pair<Index, Index>>{{140, 1100}, {9, 7000}, {601, 3}}) {
    Problem problem = random_problem(random, rows, features, world().size());
    problem.options.gradients = true;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(Siglip, LogitsInTheHundredsStayRight) {
  Random random(14);
  Problem problem = random_problem(random, 60, 1, world().size());
  for (auto* const values : {&problem.image, &problem.text}) {
    std::generate(values->begin(), values->end(), [&] { return random.real(-1, 1); });
  }
  problem.image[0] = problem.image[1] = problem.text[0] = 1;
  problem.text[1] = -1;
  problem.scale = 900;
  problem.bias = 0;
  problem.options.gradients = true;
  expect_right<TypeParam>(world(), problem);
}

TYPED_TEST(Siglip, TinyTermsDoNotVanish) {
  Random random(15);
  Index const rows = 90;
  Problem problem = random_problem(random, rows, rows, world().size());
  for (Index k = 0; k < rows * rows; ++k) problem.image[k] = problem.text[k] = k / rows == k % rows ? 1 : 0;
  problem.options.gradients = true;
  for (double const margin : {20.7, 60.0}) {
    problem.scale = 2 * margin;
    problem.bias = -margin;
    expect_right<TypeParam>(world(), problem);
  }
}

TYPED_TEST(Siglip, PredictionsMatchARun) {
  Random random(16);
  Comm const& comm = world();
  for (int trial = 0; trial < 12; ++trial) {
    Index const rows = trial == 0 ? 2 : random.integer(3, 200);
    Problem problem = random_problem(random, rows, 9, comm.size());
    for (int rank = 0; rank < comm.size(); ++rank) problem.shards[rank] = even_part(rows, comm.size(), rank);
    problem.options = {random.chance(), trial % 4 < 2, trial < 6 ? 1 << 26 : 9'000};
    std::vector<std::string> const names = kernels_for<TypeParam>(problem);
    problem.options.kernel_name = names[trial % names.size()];
    Cost const cost = siglip::cost_of({problem.options, element_of<TypeParam>(), 9, comm.size()}, rows, comm.rank());

    Index const sent = comm.sent_bytes();
    solve<TypeParam>(comm, problem);
    EXPECT_EQ(comm.sent_bytes() - sent, cost.sent_bytes);
    Index const live = buffer_usage().live_bytes;
    SiglipLoss<TypeParam> const plan(comm, problem.shards[comm.rank()].size(), 9, problem.options);
    EXPECT_EQ(buffer_usage().live_bytes - live, cost.workspace_bytes);
  }
}

TEST(SiglipLoss, EveryKernelCanBeForcedAndNoOther) {
  Random random(24);
  Problem problem = random_problem(random, 20, 5, world().size());
  EXPECT_EQ(kernels_for<bfloat16>(problem), siglip::kernels().names());
  expect_right<bfloat16>(world(), problem);
  expect_right<float>(world(), problem);
  for (Kernel const form : kernels()) {
    problem.options.kernel = form;
    EXPECT_THAT(SiglipLoss<float>(world(), 3, 5, problem.options).algorithm(),
                HasSubstr(form == Kernel::simd ? "kernel host_" : "kernel device_"));
  }
  if (world().rank() == world().size() - 1) problem.options.kernel_name = "fastest";
  EXPECT_THAT(refusal([&] { solve<float>(world(), problem); }), AllOf(HasSubstr("fastest"), HasSubstr("device_tiles")));
}

TEST(SiglipLoss, Bfloat16IsWidenedUnlessAUnitPays) {
  if (!memory_is_host) GTEST_SKIP();
  auto const is_native = [](Index features) {
    return static_cast<bool>(ran(SiglipLoss<bfloat16>(world(), 100, features).algorithm(), "host_bfloat16"));
  };
  EXPECT_EQ(is_native(64), simd::best_bfloat16_unit().pays);
  EXPECT_FALSE(is_native(5));
}

TEST(SiglipLoss, APlanIsMadeOnTheCallersSpace) {
  Space const space;
  SiglipLoss<float> plan(space, world(), 2, 4);
  Tensor<float, 2> const zeros({2, 4}, std::vector<double>(8, 0));
  EXPECT_NEAR(plan.run(space, zeros.view(), zeros.view(), 1).loss, 2 * world().size() * std::log(2.0), 1e-5);
}

TEST(SiglipLoss, GradientsMatchFiniteDifferences) {
  Random random(17);
  Comm const& comm = world();
  for (std::string const& kernel : kernels_for<double>({})) {
    for (bool const normalize : {false, true}) {
      Problem problem = random_problem(random, 13, 5, comm.size());
      problem.options = {normalize, true, 1 << 20, Kernel::automatic, kernel};
      Answer const answer = solve<double>(comm, problem);
      problem.options.gradients = false;
      auto const difference = [&](FunctionRef<void(Problem&, double)> move) {
        constexpr double step = 1e-5;
        Problem up = problem;
        Problem down = problem;
        move(up, step);
        move(down, -step);
        double const upper = solve<double>(comm, up).result.loss;
        return (upper - solve<double>(comm, down).result.loss) / (2 * step);
      };
      EXPECT_NEAR(difference([](Problem& moved, double step) { moved.scale += step; }), answer.result.grad_scale, 1e-7);
      EXPECT_NEAR(difference([](Problem& moved, double step) { moved.bias += step; }), answer.result.grad_bias, 1e-7);

      std::vector<double> const direction = random.normal(13 * 5);
      for (auto const& [input, gradient] :
           {std::pair(&Problem::image, answer.grad_image), std::pair(&Problem::text, answer.grad_text)}) {
        auto const own_direction = direction.begin() + problem.shards[comm.rank()].begin * 5;
        double along = std::inner_product(gradient.begin(), gradient.end(), own_direction, 0.0);
        comm.sum(&along, 1);
        auto const move = [&, member = input](Problem& moved, double step) {
          for (std::size_t k = 0; k < direction.size(); ++k) (moved.*member)[k] += step * direction[k];
        };
        EXPECT_NEAR(difference(move), along, 1e-6);
      }
    }
  }
}

TEST(SiglipLoss, LongSumsOfEqualTermsDoNotDrift) {
  Index const rows = 2300;
  Problem problem{1, std::vector<double>(rows, 1), std::vector<double>(rows, 1), 0.3, -9.1, {}, {}};
  problem.shards = Random(18).parts(rows, world().size());
  double const logit = problem.scale + problem.bias;
  for (std::string const& kernel : kernels_for(problem)) {
    problem.options.kernel_name = kernel;
    EXPECT_TRUE(
        close({solve<float>(world(), problem).result.loss}, {rows * std::log1p(std::exp(logit)) - logit}, 2e-6));
  }
}

TYPED_TEST(Siglip, RunsAgreeToTheBit) {
  Random random(19);
  Problem problem = random_problem(random, 500, 8, world().size());
  for (std::string const& kernel : kernels_for<TypeParam>(problem)) {
    problem.options = {true, true, 100'000, Kernel::automatic, kernel};
    Answer const first = solve<TypeParam>(world(), problem);
    Answer const second = solve<TypeParam>(world(), problem, 2);
    EXPECT_EQ(first.result.loss, second.result.loss);
    EXPECT_EQ(first.grad_image, second.grad_image);
    EXPECT_EQ(first.grad_text, second.grad_text);
  }
}

TEST(SiglipLoss, AZeroRowStaysZero) {
  Random random(20);
  Problem problem = random_problem(random, 9, 4, world().size());
  std::fill_n(problem.image.begin() + 4, 4, 0);
  std::fill_n(problem.text.begin() + 20, 4, 0);
  problem.options.normalize = problem.options.gradients = true;
  expect_right<float>(world(), problem);
}

TEST(SiglipLoss, PartsOfACommunicatorWorkApart) {
  int const color = world().rank() % 2;
  Comm const part = world().split(color, -world().rank());
  Random random(21 + color);
  Problem problem = random_problem(random, 30 + color, 6, part.size());
  problem.options.gradients = true;
  expect_right<float>(part, problem);
}

TEST(SiglipLoss, ValuesThatAreNotFiniteAreRefusedOnEveryRank) {
  for (std::string const& kernel : kernels_for<bfloat16>({})) {
    Random random(23);
    Problem good = random_problem(random, 25, 3, world().size());
    good.options.kernel_name = kernel;
    auto const refused = [&](FunctionRef<void(Problem&)> spoil) {
      Problem bad = good;
      spoil(bad);
      return refusal([&] { (kernel == "host_bfloat16" ? solve<bfloat16> : solve<float>)(world(), bad, 1); });
    };
    EXPECT_THAT(refused([](Problem& bad) { bad.text[23 * 3 + 1] = std::nan(""); }),
                AllOf(HasSubstr("text"), HasSubstr("row 23")));
    EXPECT_THAT(refused([](Problem& bad) { bad.image[0] = std::numeric_limits<double>::infinity(); }),
                AllOf(HasSubstr("image"), HasSubstr("row 0")));
    EXPECT_THAT(refused([](Problem& bad) { bad.scale = 1e39; }), HasSubstr("logit_scale = 1e+39"));
    EXPECT_THAT(refused([](Problem& bad) { bad.bias = std::nan(""); }), HasSubstr("logit_bias"));
    for (double const huge : {1e30, -1e30}) {
      EXPECT_THAT(refused([&](Problem& bad) { bad.image[0] = 1e30, bad.text[30] = huge; }),
                  HasSubstr("overflows float32"));
    }
  }
}

TEST(SiglipLoss, BadSizesAreRefusedOnEveryRank) {
  Comm const& comm = world();
  bool const last = comm.rank() == comm.size() - 1;
  EXPECT_THAT(refusal([&] { SiglipLoss<float>(comm, 0, 4); }), HasSubstr("0 rows"));
  EXPECT_THAT(refusal([&] { SiglipLoss<float>(comm, last ? -1 : 2, 4); }), HasSubstr("-1 rows"));
  EXPECT_THAT(refusal([&] { SiglipLoss<float>(comm, 2, 0); }), HasSubstr("0 features"));

  SiglipLoss<float> plan(comm, 2, 4);
  Tensor<float, 2> const right({2, 4}, std::vector<double>(8, 0));
  Tensor<float, 2> const wrong({last ? 3 : 2, 4});
  EXPECT_THAT(refusal([&] { plan.run(Space(), right.view(), wrong.view(), 1); }),
              AllOf(HasSubstr("text"), HasSubstr("[3, 4]")));
  EXPECT_THAT(refusal([&] { plan.run(Space(), right.view(), right.view(), 1, 0, wrong.view()); }),
              HasSubstr("gradients = true"));
  if (comm.size() > 1) {
    EXPECT_THAT(refusal([&] { SiglipLoss<float>(comm, 2, last ? 5 : 4); }), HasSubstr("features must be the same"));
    EXPECT_THAT(refusal([&] { plan.run(Space(), right.view(), right.view(), last ? 2 : 1); }),
                HasSubstr("logit_scale must be the same"));
  }
  EXPECT_NEAR(plan.run(Space(), right.view(), right.view(), 1).loss, 2 * comm.size() * std::log(2.0), 1e-5);
}

}  // namespace
}  // namespace shardops::test
