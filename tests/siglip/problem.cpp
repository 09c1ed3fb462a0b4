#include "siglip/problem.hpp"

#include <cmath>

#include "shardops/ops/siglip/plan/sizing.hpp"

namespace shardops::test {
namespace {

/// Its range holds the squares of all float64 values.
using Wide = long double;
using Values = std::vector<double>;

Wide dot(Values const& a, Index i, Values const& b, Index j, Index features) {
  Wide sum = 0;
  for (Index k = 0; k < features; ++k) sum += Wide{a[i * features + k]} * b[j * features + k];
  return sum;
}

Values normalized(Values const& values, Index features) {
  Values units(values.size());
  for (Index i = 0; i * features < static_cast<Index>(values.size()); ++i) {
    Wide const length = std::sqrt(dot(values, i, values, i, features));
    for (Index k = i * features; k < (i + 1) * features && length > 0; ++k) units[k] = values[k] / length;
  }
  return units;
}

Values through_normalize(Values const& gradient, Values const& values, Index features) {
  Values result(values.size());
  for (Index i = 0; i * features < static_cast<Index>(values.size()); ++i) {
    Wide const squares = dot(values, i, values, i, features);
    Wide const along = dot(gradient, i, values, i, features);
    for (Index k = i * features; k < (i + 1) * features && squares > 0; ++k) {
      result[k] = (gradient[k] - along * values[k] / squares) / std::sqrt(squares);
    }
  }
  return result;
}

Values shard_of(Values const& values, Problem const& problem, int rank) {
  return slice(values, {problem.rows(), problem.features}, {problem.shards[rank], {0, problem.features}});
}

/// Both are brought near 1 first, so that their squares neither overflow nor vanish.
testing::AssertionResult close_at_any_scale(Values got, Values want, double bound) {
  double largest = 0;
  for (double const value : want) largest = greater(largest, std::fabs(value));
  for (Values* const values : {&got, &want}) {
    for (double& value : *values) value /= largest > 0 ? largest : 1;
  }
  return close(got, want, bound);
}

}  // namespace

Problem random_problem(Random& random, Index rows, Index features, int ranks) {
  Problem problem;
  problem.features = features;
  problem.image = random.normal(rows * features);
  problem.text = random.normal(rows * features);
  for (Index k = 0; k < rows * features; ++k) {
    problem.image[k] /= std::sqrt(features);
    problem.text[k] = 0.3 * problem.image[k] + 0.9 * problem.text[k] / std::sqrt(features);
  }
  problem.scale = random.real(-2, 8);
  problem.bias = random.real(-5, 1);
  problem.shards = random.parts(rows, ranks);
  return problem;
}

Answer plain_answer(Problem const& problem, int rank) {
  Index const features = problem.features;
  auto const count = static_cast<double>(problem.rows());
  bool const normalize = problem.options.normalize;
  Values const image = normalize ? normalized(problem.image, features) : problem.image;
  Values const text = normalize ? normalized(problem.text, features) : problem.text;
  Range const own = problem.shards[rank];
  SiglipLossResult result;
  Values grad_image(image.size());
  Values grad_text(text.size());
  for (Index i = 0; i < problem.rows(); ++i) {
    for (Index j = 0; j < problem.rows(); ++j) {
      double const sign = i == j ? -1 : 1;
      Wide const similarity = dot(image, i, text, j, features);
      double const x = sign * (problem.scale * similarity + problem.bias);
      double const term = x > 50 ? x : std::log1p(std::exp(x));
      result.loss += term / count;
      if (own.contains(i)) result.rank_loss += term / static_cast<double>(own.size());
      if (!problem.options.gradients) continue;
      double const grad_logit = sign / (1 + std::exp(-x)) / count;
      result.grad_bias += grad_logit;
      result.grad_scale += grad_logit * similarity;
      for (Index k = 0; k < features; ++k) {
        grad_image[i * features + k] += grad_logit * problem.scale * text[j * features + k];
        grad_text[j * features + k] += grad_logit * problem.scale * image[i * features + k];
      }
    }
  }
  if (!problem.options.gradients) return {result, {}, {}};
  if (normalize) {
    grad_image = through_normalize(grad_image, problem.image, features);
    grad_text = through_normalize(grad_text, problem.text, features);
  }
  return {result, shard_of(grad_image, problem, rank), shard_of(grad_text, problem, rank)};
}

template <class T>
Answer solve(Comm const& comm, Problem const& problem, int runs) {
  Shape const shape{problem.shards[comm.rank()].size(), problem.features};
  Shape const gradient_shape = problem.options.gradients ? shape : Shape{0, 0};
  Tensor<T, 2> const image(shape, shard_of(problem.image, problem, comm.rank()));
  Tensor<T, 2> const text(shape, shard_of(problem.text, problem, comm.rank()));
  Tensor<Real<T>, 2> const grad_image(gradient_shape);
  Tensor<Real<T>, 2> const grad_text(gradient_shape);
  SiglipLoss<T> plan(comm, shape[0], shape[1], problem.options);
  if (!problem.options.kernel_name.empty()) {
    EXPECT_TRUE(ran(plan.algorithm(), problem.options.kernel_name));
  }
  Index const allocations = buffer_usage().allocations;
  SiglipLossResult result;
  for (int run = 0; run < runs; ++run) {
    result =
        plan.run(Space(), image.view(), text.view(), problem.scale, problem.bias, grad_image.view(), grad_text.view());
  }
  EXPECT_TRUE(problem.is_out_of_range || buffer_usage().allocations == allocations);
  return {result, grad_image.values(), grad_text.values()};
}

template <class T>
void expect_right(Comm const& comm, Problem problem, double bound) {
  problem.image = rounded_to<T>(problem.image);
  problem.text = rounded_to<T>(problem.text);
  Answer const want = plain_answer(problem, comm.rank());
  for (std::string const& kernel : kernels_for<T>(problem)) {
    SCOPED_TRACE(kernel);
    problem.options.kernel_name = kernel;
    Answer const got = solve<T>(comm, problem);
    EXPECT_TRUE(close({got.result.loss}, {want.result.loss}, bound));
    EXPECT_TRUE(close({got.result.rank_loss}, {want.result.rank_loss}, bound));
    // As a pair, as the terms of either alone may happen to cancel.
    EXPECT_TRUE(
        close({got.result.grad_scale, got.result.grad_bias}, {want.result.grad_scale, want.result.grad_bias}, bound));
    // One rounding of each gradient by a logit, and no more.
    bool const rounds = siglip::rounds_gradients({problem.options, element_of<T>(), problem.features});
    EXPECT_TRUE(close_at_any_scale(got.grad_image, want.grad_image, rounds ? 0x1p-8 : bound));
    EXPECT_TRUE(close_at_any_scale(got.grad_text, want.grad_text, rounds ? 0x1p-8 : bound));
  }
}

template Answer solve<float>(Comm const&, Problem const&, int);
template Answer solve<double>(Comm const&, Problem const&, int);
template Answer solve<bfloat16>(Comm const&, Problem const&, int);
template void expect_right<float>(Comm const&, Problem, double);
template void expect_right<double>(Comm const&, Problem, double);
template void expect_right<bfloat16>(Comm const&, Problem, double);

}  // namespace shardops::test
