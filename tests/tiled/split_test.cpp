#include "shardops/ops/tiled/plan/split.hpp"

#include <algorithm>

#include "tiled/plain.hpp"

namespace shardops::test {
namespace {

template <class Split>
testing::AssertionResult covers_video_once(Split const& split, tiled::Tiling const& tiling, int ranks) {
  std::vector<Box> boxes;
  for (int rank = 0; rank < ranks; ++rank) {
    for (Box const& box : split.part(rank)) {
      auto const meets = [&](Box const& other) { return volume(intersect(box, other)) > 0; };
      if (intersect(box, whole(tiling.video)) != box || std::any_of(boxes.begin(), boxes.end(), meets)) {
        return testing::AssertionFailure() << "a box of rank " << rank << " is misplaced";
      }
      boxes.push_back(box);
    }
  }
  return volume(boxes) == volume(tiling.video) ? testing::AssertionSuccess() : testing::AssertionFailure() << "a gap";
}

TEST(Split, AsManyClipsAsRanksKeepAllBusyAndSendNothing) {
  for (Index const clips : {512, 700}) {
    for (Index const side : {8, 20}) {
      tiled::Tiling const tiling({clips, 3, 2, side, side}, {{2, 8, 8}, 0.25, 0, 8, 4}, 3, Element::float32);
      tiled::TileSplit const tiles(tiling, 512, true);
      tiled::TrilinearSplit const rows(tiling, 512);
      for (int rank = 0; rank < 512; ++rank) {
        Box latent = whole(tiling.z);
        Box video = whole(tiling.video);
        latent[0] = video[0] = even_part(clips, 512, rank);
        EXPECT_EQ(tiles.cost(rank).sent_bytes, 0);
        EXPECT_TRUE(tiles.part(rank) == rows.part(rank) && rows.part(rank) == std::vector<Box>(1, video));
        EXPECT_TRUE(tiles.latent_part(rank) == rows.latent_part(rank) &&
                    rows.latent_part(rank) == std::vector<Box>(1, latent));
      }
    }
  }
}

TEST(Split, MoreRanksThanFramesShareTheRowsOfEach) {
  tiled::Tiling const tiling({1, 16, 360, 90, 160}, {{8, 32, 32}, 0.25, 0, 8, 4}, 3, Element::float32);
  tiled::TrilinearSplit const split(tiling, 4096);
  for (int rank = 0; rank < 4096; ++rank) {
    EXPECT_GE(volume(split.part(rank)), volume(tiling.video) / 1440 / 3);
    EXPECT_LE(volume(split.latent_part(rank)), 3 * 3 * 47 * 160);
  }
}

TEST(Split, TeamsAreAsManyAsBalanceAllows) {
  EXPECT_EQ(tiled::Teams::for_samples(4, 8, 100).count, 4);
  EXPECT_EQ(tiled::Teams::for_samples(100, 512, 1000).count, 100);
  EXPECT_EQ(tiled::Teams::for_samples(511, 512, 1).count, 511);
  // With a team each, one rank would have a whole sample, and not two thirds.
  EXPECT_EQ(tiled::Teams::for_samples(2, 3, 90).count, 1);
  EXPECT_EQ(tiled::Teams::for_samples(4, 6, 90).count, 2);
}

TEST(Split, SamplesStayTogetherWhereEachHasTooManyTinyTiles) {
  tiled::Tiling const tiling({16, 1, 1, 3000, 3000}, {{1, 1, 1}}, 3, Element::float32);
  EXPECT_EQ(tiled::TileSplit(tiling, 16, true).teams().count, 1);
}

TEST(Split, PartsCoverTheVideoOnceAndARankReadsNoMoreThanItsTiles) {
  Random random(50);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    Setting setting = random_setting(random, Element::float32);
    setting.z[0] = random.integer(1, 7);
    setting.options.replicate = false;
    tiled::Tiling const tiling(setting.z, setting.options, 3, Element::float32);
    int const ranks = static_cast<int>(random.integer(1, 16));
    tiled::TileSplit const split(tiling, ranks, true);
    EXPECT_TRUE(covers_video_once(split, tiling, ranks));
    EXPECT_TRUE(covers_video_once(tiled::TrilinearSplit(tiling, ranks), tiling, ranks));
    for (int rank = 0; rank < ranks; ++rank) {
      tiled::TileSplit::Member const member = split.member(rank);
      std::vector<Box> const held = split.latent_part(rank);
      Index needed = 0;
      for (Index number = member.tiles.begin; number < member.tiles.end; ++number) {
        Box const tile = member.placed(tiling.latents_of(member.assignment.place(number)));
        EXPECT_TRUE(
            std::any_of(held.begin(), held.end(), [&](Box const& box) { return intersect(box, tile) == tile; }));
        needed += volume(tile);
      }
      EXPECT_LE(volume(held), needed);
      EXPECT_LE(held.size(), 5U);
    }
  }
}

TEST(Split, TrilinearLatentsHoldEveryTapWithAtMostOneToSpare) {
  Random random(51);
  for (int trial = 0; trial < 2000; ++trial) {
    Index const tile = random.integer(1, 12);
    tiled::Axis const axis(random.integer(1, 40), tile, random.real(0, 0.99 * (1 - 1.0 / tile)), random.integer(1, 8),
                           trial % 2 == 0 ? TileBlend::reference : TileBlend::seamless);
    Index const begin = random.integer(0, axis.samples() - 1);
    Range const samples{begin, random.integer(begin + 1, axis.samples())};
    Range read{axis.latents(), 0};
    for (Index distance = 0; distance <= (axis.blend() == TileBlend::reference ? 1 : 0); ++distance) {
      auto const taps = tiled::trilinear_taps(axis, distance, random.chance());
      auto const weights = tiled::strip_weights(axis, distance);
      for (Index i = samples.begin; i < samples.end; ++i) {
        if (distance > 0 && weights[i] == 0) continue;
        read = {lesser(read.begin, taps[i].low), greater(read.end, taps[i].high + 1)};
      }
    }
    Range const held = tiled::trilinear_latents(axis, samples);
    EXPECT_TRUE(held.begin <= read.begin && read.begin <= held.begin + 1) << trial;
    EXPECT_TRUE(read.end <= held.end && held.end <= read.end + 1) << trial;
  }
}

}  // namespace
}  // namespace shardops::test
