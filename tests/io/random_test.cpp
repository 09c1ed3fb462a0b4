#include <cmath>
#include <numeric>

#include "io/files.hpp"
#include "shardops/core/error.hpp"

namespace shardops::test {
namespace {

Values drawn(RandomTensor const& tensor, Element element = Element::float64) {
  return read_whole({tensor, {}, {}, {}}, element);
}

/// The share of values below each bound is the distribution's, within five standard deviations.
template <class Share>
void expect_distribution(Values const& values, Values const& bounds, Share const& share_below) {
  auto const count = static_cast<double>(values.size());
  for (double const bound : bounds) {
    double const share = share_below(bound);
    auto const below = std::count_if(values.begin(), values.end(), [&](double value) { return value < bound; });
    EXPECT_NEAR(below, count * share, 5 * std::sqrt(count * share * (1 - share))) << "below " << bound;
  }
}

TEST(RandomTensor, IsNormalIntoTheTails) {
  expect_distribution(drawn({true, {4'000'000}}), {-4.2, -3.7, -3, -2, -1, -0.1, 0, 0.1, 0.5, 1.5, 2.5, 3.6, 4},
                      [](double x) { return std::erfc(-x / std::sqrt(2.0)) / 2; });
}

TEST(RandomTensor, IsUniformBelowOne) {
  expect_distribution(drawn({false, {1'000'000}}, Element::float32), {0, 0.001, 0.3, 0.5, 0.999, 1},
                      [](double x) { return x; });
}

TEST(RandomTensor, NeighboursAndSeedsAreUncorrelated) {
  Values const a = drawn({true, {250'001}, 0});
  Values const b = drawn({true, {250'001}, 1});
  for (double const* const other : {a.data() + 1, b.data(), b.data() + 1}) {
    EXPECT_LT(std::abs(std::inner_product(a.begin(), a.end() - 1, other, 0.0)), 5 * std::sqrt(250'000));
  }
}

TEST(RandomTensor, DependsOnTheIndexAloneAndIsRoundedOnce) {
  Values const flat = drawn({true, {60}, 9});
  EXPECT_EQ(drawn({true, {3, 4, 5}, 9}), flat);
  EXPECT_EQ(drawn({true, {}, 9}), Values{flat[0]});
  EXPECT_EQ(drawn({true, {60}, 9}, Element::float32)[17], static_cast<float>(flat[17]));
}

TEST(RandomTensor, NormalizesShortAndLongRows) {
  for (Index const length : {1, 7, 5000}) {
    Values const plain = drawn({true, {3, length}, 2});
    Values const unit = drawn({true, {3, length}, 2, true});
    for (Index row = 0; row < 3; ++row) {
      double const* const first = plain.data() + row * length;
      double const norm = std::sqrt(std::inner_product(first, first + length, first, 0.0));
      for (Index i = 0; i < length; ++i) ASSERT_NEAR(unit[row * length + i], first[i] / norm, 1e-14);
    }
  }
}

TEST(RandomTensor, RefusesIntegersAndAbsurdShapes) {
  EXPECT_THROW(drawn({true, {3}}, Element::int64), InputError);
  EXPECT_THROW(drawn({true, {-3}}), InputError);
  EXPECT_THROW(drawn({true, {Index{1} << 32, Index{1} << 32}}), InputError);
}

}  // namespace
}  // namespace shardops::test
