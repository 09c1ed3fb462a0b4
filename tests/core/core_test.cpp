#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "shardops/core/bfloat16.hpp"
#include "shardops/core/error.hpp"
#include "shardops/core/heartbeat.hpp"
#include "shardops/core/layout.hpp"

namespace shardops {
namespace {

TEST(EvenPart, TheFirstPartsTakeTheRemainder) {
  EXPECT_EQ(even_part(7, 3, 0), (Range{0, 3}));
  EXPECT_EQ(even_part(7, 3, 1), (Range{3, 5}));
  EXPECT_EQ(even_part(7, 3, 2), (Range{5, 7}));
  EXPECT_EQ(even_part(2, 5, 4), (Range{2, 2}));
  EXPECT_EQ(split_along({4, 7}, 1, 3)(1), (std::vector<Box>{{{0, 4}, {3, 5}}}));
}

TEST(Volume, RefusesOverflowEvenOfAnEmptyShape) {
  Index const huge = Index{1} << 40;
  EXPECT_EQ(volume(Shape{}), 1);
  EXPECT_EQ(volume(Shape{huge, 0, 4}), 0);
  EXPECT_THROW(volume(Shape{huge, huge}), InputError);
  EXPECT_THROW(volume(Shape{0, huge, huge}), InputError);
}

TEST(Bfloat16, RoundsToNearestWithTiesToEven) {
  EXPECT_EQ(float{bfloat16(257.0F)}, 256);
  EXPECT_EQ(float{bfloat16(259.0F)}, 260);
  EXPECT_EQ(float{bfloat16(-257.5F)}, -258);
  EXPECT_TRUE(std::isinf(float{bfloat16(std::numeric_limits<float>::max())}));
  EXPECT_TRUE(std::isnan(float{bfloat16(std::nanf("1"))}));
}

TEST(Bfloat16, RoundsADoubleOnce) {
  // As a float32 each of these is the tie itself.
  EXPECT_EQ(float{bfloat16(257 + 1e-9)}, 258);
  EXPECT_EQ(float{bfloat16(259 - 1e-9)}, 258);
  EXPECT_EQ(float{bfloat16(-257 - 1e-9)}, -258);
  EXPECT_TRUE(std::isinf(float{bfloat16(1e300)}));
  EXPECT_EQ(float{bfloat16(1e-300)}, 0);
}

TEST(Progress, TheOutermostIsShownToListeners) {
  EXPECT_EQ(Progress::current(), std::nullopt);
  std::optional<double> heard;
  HeartbeatListener const listener([&] { heard = Progress::current(); });
  Progress outer(4);
  Progress const inner(2);
  outer.advance();
  EXPECT_EQ(heard, 0.25);
}

}  // namespace
}  // namespace shardops
