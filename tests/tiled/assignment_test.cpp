#include <gmock/gmock.h>

#include <algorithm>
#include <limits>

#include "shardops/ops/tiled/plan/split.hpp"
#include "shardops/ops/tiled/plan/strip_layout.hpp"
#include "tiled/plain.hpp"

namespace shardops::test {
namespace {

using tiled::TileAssignment;
using tiled::Tiling;

Tiling tiling_of(Shape const& z, TiledDecodeOptions const& options) { return {z, options, 3, Element::float32}; }

/// By trying every cut.
Index least_greatest_load(std::vector<Index> const& loads, int ranks) {
  std::vector<Index> best(loads.size() + 1, std::numeric_limits<Index>::max());
  best[0] = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    for (std::size_t end = loads.size(); end > 0; --end) {
      Index own = 0;
      for (std::size_t begin = end; begin-- > 0;) {
        own += loads[begin];
        best[end] = std::min(best[end], std::max(best[begin], own));
      }
    }
  }
  return best.back();
}

TEST(TileAssignment, BalancesTilesBySizeAndItsPartsCoverTheVideoOnce) {
  Random random(30);
  for (int trial = 0; trial < 60; ++trial) {
    Setting const setting = random_setting(random, Element::float32);
    Tiling const tiling = tiling_of(setting.z, setting.options);
    int const ranks = static_cast<int>(random.integer(1, 12));
    TileAssignment const assignment(tiling, ranks);
    std::vector<Index> loads;
    std::vector<Box> boxes;
    Index greatest = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      Range const own = assignment.tiles_of(rank);
      EXPECT_EQ(own.empty(), rank >= tiling.tiles());
      Index load = 0;
      for (Index number = own.begin; number < own.end; ++number) {
        EXPECT_EQ(assignment.owner(number), rank);
        load += loads.emplace_back(volume(tiling.latents_of(assignment.place(number))));
      }
      greatest = std::max(greatest, load);
      EXPECT_LE(assignment.cores(own).size(), 5U);
      for (Box const& box : assignment.cores(own)) {
        EXPECT_EQ(intersect(box, whole(tiling.video)), box);
        for (Box const& other : boxes) EXPECT_EQ(volume(intersect(box, other)), 0);
        boxes.push_back(box);
      }
    }
    EXPECT_EQ(volume(boxes), volume(tiling.video));
    EXPECT_EQ(greatest, least_greatest_load(loads, ranks));
  }
}

/// Plays a rank's run, and says whether two strips that are needed at once ever share memory.
testing::AssertionResult strips_stay_apart(TileAssignment const& assignment, int rank) {
  tiled::StripLayout const layout(assignment, rank);
  Range const own = assignment.tiles_of(rank);
  std::multimap<Index, Range> held;
  auto const hold = [&](std::size_t direction, Index number) {
    Index const size = assignment.strip_elements({number, number + 1}, assignment.directions()[direction]);
    if (size == 0) return true;
    Range const place{layout.offset(direction, number), layout.offset(direction, number) + size};
    bool const free = std::all_of(held.begin(), held.end(),
                                  [&](auto const& other) { return intersect(place, other.second).empty(); });
    held.emplace(number, place);
    return free && place.end <= layout.size();
  };
  for (Index number = own.begin; number < own.end; ++number) {
    for (std::size_t i = 0; i < assignment.directions().size(); ++i) {
      Index const lag = assignment.directions()[i].lag;
      bool const received = number - lag >= own.begin || hold(i, number);
      bool const made = number + lag >= assignment.tiling().tiles() || hold(i, number + lag);
      if (!received || !made) return testing::AssertionFailure() << "at tile " << number << ", direction " << i;
    }
    if (!layout.waiting().contains(number)) held.erase(number);
  }
  return testing::AssertionSuccess();
}

TEST(TileAssignment, StripsThatAreNeededAtOnceNeverShareMemory) {
  Random random(31);
  for (int trial = 0; trial < 200; ++trial) {
    Setting const setting = random_setting(random, Element::float32);
    TileAssignment const assignment(tiling_of(setting.z, setting.options), static_cast<int>(random.integer(1, 4)));
    for (int rank = 0; rank < assignment.ranks(); ++rank) EXPECT_TRUE(strips_stay_apart(assignment, rank)) << trial;
  }
}

TEST(TileAssignment, SumsForAllDirectionsAtOnceAreThoseForEach) {
  Random random(33);
  for (int trial = 0; trial < 60; ++trial) {
    Setting const setting = random_setting(random, Element::float32);
    TileAssignment const assignment(tiling_of(setting.z, setting.options), 1);
    Index const tiles = assignment.tiling().tiles();
    for (Index const number : {Index{0}, random.integer(0, tiles), tiles}) {
      std::vector<Index> received;
      std::vector<Index> given;
      for (tiled::Direction const& direction : assignment.directions()) {
        received.push_back(assignment.strips_before(number, direction));
        given.push_back(assignment.strips_before(lesser(number + direction.lag, tiles), direction));
      }
      EXPECT_EQ(assignment.received_before(number), received);
      EXPECT_EQ(assignment.given_before(number), given);
    }
  }
}

TEST(TileAssignment, OnlyTheOverlapTravels) {
  TiledDecodeOptions options{{2, 8, 8}, 0.25, 0, 8, 4};
  options.blend = TileBlend::seamless;
  tiled::TileSplit const split(tiling_of({1, 16, 2, 20, 26}, options), 2, true);
  EXPECT_EQ(split.member(0).tiles.size(), 6);
  // The 16 columns that three tiles of 64 rows share with their neighbours.
  EXPECT_EQ(split.cost(0).sent_bytes, 3 * 8 * (3 * 64) * 16 * sizeof(float));
  EXPECT_EQ(split.cost(1).sent_bytes, 0);
}

TEST(TileAssignment, ARankKeepsNoMoreStripsOfALongerLatent) {
  for (TileBlend const blend : {TileBlend::reference, TileBlend::seamless}) {
    TiledDecodeOptions options{{4, 32, 32}, 0.25, 0.25, 8, 4};
    options.blend = blend;
    Index const tile = 3 * 16 * 256 * 256;
    for (Index const frames : {60, 600, 60000}) {
      TileAssignment const assignment(tiling_of({1, 16, frames, 90, 90}, options), 4);
      // The grid's cross-section has 4 x 4 tiles.
      EXPECT_LT(tiled::StripLayout(assignment, 0).size(), 8 * tile);
      EXPECT_LT(tiled::StripLayout(assignment, 2).size(), 26 * tile);
    }
  }
}

TEST(TileAssignment, NeedsNoListOfTiles) {
  TileAssignment const assignment(tiling_of({1, 4, 10000, 10000, 10000}, {{2, 2, 2}, 0.5, 0.5, 8, 8}), 4096);
  Index const average = assignment.load({0, assignment.tiling().tiles()}) / 4096;
  for (int rank = 0; rank < 4096; ++rank) EXPECT_LE(assignment.load(assignment.tiles_of(rank)), average + 16 * 16 * 16);
}

TEST(TileAssignment, RefusesThousandsOfTilesAtOneSample) {
  TiledDecodeOptions options{{1, 100, 100}, 0.99, 0, 1, 1};
  EXPECT_THAT(refusal([&] {
                TileAssignment(tiling_of({1, 1, 1, 300, 300}, options), 2);
              }),
              testing::HasSubstr("spatial_overlap = 0.99 makes 10000 tiles meet"));
}

TEST(TileAssignment, RefusesMillionsOfTinyTilesOrStripsOnARank) {
  auto const refused = [](Shape const& z, TiledDecodeOptions const& options, int ranks) {
    return refusal([&] { TileAssignment(tiling_of(z, options), ranks); });
  };
  Shape const z{1, 1, 1, 3000, 3000};
  TiledDecodeOptions options{{1, 1, 1}};
  EXPECT_THAT(refused(z, options, 2), testing::HasSubstr("tile = [1, 1, 1] makes 9000000 tiles"));
  EXPECT_EQ(refused(z, options, 9), "no error");
  options.replicate = true;
  EXPECT_THAT(refused(z, options, 9), testing::HasSubstr("makes 9000000 tiles"));
  options.spatial_upsample = 32;
  EXPECT_EQ(refused(z, options, 1), "no error");
  options = {{1, 4000, 4000}, 1 - 1.5 / 4000};
  options.blend = TileBlend::seamless;
  EXPECT_THAT(refused({1, 1, 1, 1, 20000}, options, 1), testing::HasSubstr("makes 16001 tiles"));
}

TEST(Axis, StripsHaveTheSizesThatTheirSumsSay) {
  Random random(32);
  for (int trial = 0; trial < 200; ++trial) {
    Setting const setting = random_setting(random, Element::float32);
    Tiling const tiling = tiling_of(setting.z, setting.options);
    for (tiled::Axis const& axis : tiling.axes) {
      for (Index distance = 0; distance <= axis.depth(); ++distance) {
        Index sum = 0;
        for (Index tile = 0; tile < axis.tiles(); ++tile) {
          sum += axis.strip(tile, distance).size();
          EXPECT_EQ(sum, axis.strips_before(tile + 1, distance));
        }
      }
    }
  }
}

}  // namespace
}  // namespace shardops::test
